#include "targets.h"

#include <cstdio>
#include <sstream>

#include "api/module.h"
#include "comparison.h"
#include "exercise.h"
#include "null_vulkan.h"

namespace vkd {

void give_up(const std::string& fault) {
  std::fprintf(stderr, "%s\n", fault.c_str());
  std::abort();
}

std::string fuzz_program(std::string_view bytes) {
  std::string refusal;
  const auto note = [&](vkd_status status, const std::string& message) {
    // Only the guards of a program that is being debugged may blame the runtime.
    if (status == VKD_INTERNAL_ERROR && message.find("guard") == message.npos) give_up(message);
    if (status != VKD_OK && refusal.empty()) refusal = message;
  };
  try {
    File file(bytes.data(), bytes.size(), Checksums::kIgnore);
    // The checksum is free to choose the device and the options.
    const char mode = bytes[32];
    vkd_load_options options = exercise_options(null_vulkan, kNullDevices[mode & 1]);
    options.self_check = mode & 2 ? VKD_ON : VKD_OFF;
    options.tune = mode & 4;
    options.tune_budget_ms = 200;
    options.max_submission_ms = mode & 8;
    vkd_module module(file, options);
    // A loop may be endless by right. Whatever else is slow, the fuzzer reports.
    exercise(&module, /*stops=*/true, [&](vkd_status status) { note(status, vkd_last_error()); });
  } catch (const Error& error) {
    note(error.status, error.what());
  }
  return refusal;
}

std::string fuzz_npy(std::string_view bytes) {
  std::istringstream given{std::string(bytes)};
  npy::Array array;
  try {
    array = npy::read(given);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  std::stringstream written;
  npy::write(array.row_major(), written);
  const runner::Verdict verdict = runner::compare(npy::read(written), array, {0, 0});
  if (!verdict.matches) give_up(verdict.text);
  if (array.dtype == VKD_FLOAT32) array.narrow_to_bfloat16();
  return {};
}

}  // namespace vkd
