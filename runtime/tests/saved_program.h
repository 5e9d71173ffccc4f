// The program that tests/formats/v1.py describes, on a real driver and under the validation layer.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>

#include "api/sized.h"
#include "vkdelegate.h"

namespace vkd {

using Module = std::unique_ptr<vkd_module, decltype(&vkd_destroy)>;
using Row = std::array<float, 4>;

inline const std::filesystem::path kRoot = VKD_SOURCE_DIR;
inline const std::string kSavedProgram = kRoot / "tests/formats/v1.vkd";
// From scripts/fuzz_seeds.py. Its "forward" takes up to 64 rows, doubles them, and adds 1.
inline const std::string kLayerProgram = kRoot / "runtime/tests/layer.vkd";

inline std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// A message of the validation layer fails the test.
inline vkd_load_options strict_options() {
  auto options = sized<vkd_load_options>();
  options.device = "0";
  options.cache_dir = "";
  options.log = [](void*, vkd_log_level, const char* message) { ADD_FAILURE() << message; };
  return options;
}

inline Module load(const vkd_load_options& options = strict_options(),
                   const std::string& path = kSavedProgram) {
  vkd_module* module = nullptr;
  if (vkd_load_file(path.c_str(), &options, &module) != VKD_OK) {
    throw std::runtime_error(vkd_last_error());
  }
  return {module, vkd_destroy};
}

inline vkd_module_info info_about(const Module& module) {
  auto info = sized<vkd_module_info>();
  EXPECT_EQ(vkd_get_module_info(module.get(), &info), VKD_OK);
  return info;
}

inline vkd_tensor tensor_of(void* data, std::vector<int64_t> shape, int32_t dtype = VKD_FLOAT32) {
  auto tensor = sized<vkd_tensor>();
  tensor.dtype = dtype;
  tensor.rank = static_cast<uint32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), tensor.shape);
  tensor.data = data;
  return tensor;
}

inline vkd_status run(vkd_module* module, const char* method, std::vector<const vkd_tensor*> inputs,
                      vkd_tensor* output, vkd_call call = sized<vkd_call>(),
                      decltype(&vkd_run) start = vkd_run) {
  if (const vkd_status status = vkd_find_method(module, method, &call.method)) return status;
  call.inputs = inputs.data();
  call.input_count = inputs.size();
  call.outputs = &output;
  call.output_count = 1;
  return start(module, &call);
}

// Adds `x` to the state, which starts as ones, and gives the sum.
inline vkd_status accumulate(vkd_module* module, Row x, Row& total,
                             const vkd_call& call = sized<vkd_call>()) {
  vkd_tensor input = tensor_of(x.data(), {4}), output = tensor_of(total.data(), {4});
  return run(module, "accumulate", {&input}, &output, call);
}

// The method "forward" on rows that all hold `value`, with the flag that negates its result.
inline vkd_status forward(vkd_module* module, float value, std::vector<Row>& result) {
  std::vector<Row> rows(result.size(), {value, value, value, value});
  const std::vector<int64_t> shape{static_cast<int64_t>(rows.size()), 4};
  bool flip = true;
  const vkd_tensor input = tensor_of(rows.data(), shape), flag = tensor_of(&flip, {}, VKD_BOOL);
  vkd_tensor output = tensor_of(result.data(), shape);
  return run(module, "forward", {&input, &flag}, &output);
}

// What that gives in the first state. The weights' columns add up to -1, -0.5, 0 and 0.5.
inline std::vector<Row> forwarded(float value, size_t rows) {
  return std::vector<Row>(rows, {value - 1, value / 2 - 1, -1, -value / 2 - 1});
}

inline vkd_status layer(vkd_module* module, Row x, Row& y, decltype(&vkd_run) start = vkd_run) {
  vkd_tensor input = tensor_of(x.data(), {1, 4}), output = tensor_of(y.data(), {1, 4});
  return run(module, "forward", {&input}, &output, sized<vkd_call>(), start);
}

inline bool error_says(const char* words) {
  return std::string_view(vkd_last_error()).find(words) != std::string_view::npos;
}

// `make soak` sets this, for the sweeps that take too long to run with every test.
inline bool is_thorough() { return std::getenv("VKD_TEST_THOROUGH") != nullptr; }

}  // namespace vkd
