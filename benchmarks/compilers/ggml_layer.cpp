// usage: ggml_layer BACKEND.so KIND TYPE A B C
// Dispatches one layer on ggml's Vulkan back end. layers.py gives the meaning of the sizes. TYPE is
// that of the weights, or of the keys and values.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <exception>
#include <map>
#include <string>

namespace {

ggml_tensor* layer(ggml_context* context, const std::string& kind, ggml_type type, int64_t a,
                   int64_t b, int64_t c) {
  const auto tensor = [&](ggml_type of, int64_t x, int64_t y, int64_t z = 1, int64_t w = 1) {
    return ggml_new_tensor_4d(context, of, x, y, z, w);
  };
  if (kind == "convolution") {
    return ggml_conv_2d_direct(context, tensor(type, 3, 3, a, a), tensor(GGML_TYPE_F32, c, b, a), 1,
                               1, 1, 1, 1, 1);
  }
  if (kind == "depthwise") {
    return ggml_conv_2d_dw_direct(context, tensor(type, 3, 3, 1, a), tensor(GGML_TYPE_F32, c, b, a),
                                  1, 1, 1, 1, 1, 1);
  }
  if (kind == "attention") {
    return ggml_flash_attn_ext(context, tensor(GGML_TYPE_F32, c, b, a), tensor(type, c, b, a),
                               tensor(type, c, b, a), nullptr, 1 / std::sqrt(static_cast<float>(c)),
                               0, 0);
  }
  return ggml_mul_mat(context, tensor(type, b, c), tensor(GGML_TYPE_F32, b, a));
}

}  // namespace

int main(int, char** words) try {
  const std::map<std::string, ggml_type> types = {{"fp32", GGML_TYPE_F32},
                                                  {"fp16", GGML_TYPE_F16},
                                                  {"int8", GGML_TYPE_Q8_0},
                                                  {"int4", GGML_TYPE_Q4_0}};
  const ggml_backend_reg_t vulkan = ggml_backend_load(words[1]);
  if (!vulkan || ggml_backend_reg_dev_count(vulkan) == 0)
    return std::fputs("it finds no device\n", stderr), 1;
  const ggml_backend_t backend =
      ggml_backend_dev_init(ggml_backend_reg_dev_get(vulkan, 0), nullptr);
  ggml_context* const context = ggml_init({1 << 24, nullptr, /*no_alloc=*/true});
  ggml_tensor* const result = layer(context, words[2], types.at(words[3]), std::stol(words[4]),
                                    std::stol(words[5]), std::stol(words[6]));
  if (!ggml_backend_supports_op(backend, result))
    return std::fputs("it has no kernel for this\n", stderr), 1;
  ggml_cgraph* const graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, result);
  ggml_backend_alloc_ctx_tensors(context, backend);
  _exit(ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
