/* Uses the library as a C program would. tests/formats/v1.py made the file that it loads. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vkdelegate.h"

#define REQUIRE(condition)                                                        \
  if (!(condition)) {                                                             \
    fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, vkd_last_error()); \
    exit(1);                                                                      \
  }

int main(int argc, char** argv) {
  vkd_module* module;
  REQUIRE(argc == 2);
  REQUIRE(strcmp(vkd_status_text(VKD_CANCELLED), "cancelled") == 0);
  REQUIRE(strcmp(vkd_status_text(-1), "unknown status") == 0);
  REQUIRE(vkd_load_file(NULL, NULL, &module) == VKD_INVALID_ARGUMENT);
  REQUIRE(vkd_load_file("missing.vkd", NULL, &module) == VKD_IO_ERROR && module == NULL);
  REQUIRE(vkd_load_memory("text", 4, NULL, &module) == VKD_INVALID_PROGRAM);
  REQUIRE(vkd_load_file(argv[1], NULL, &module) == VKD_OK);

  vkd_call call = {.struct_size = sizeof call};
  REQUIRE(vkd_find_method(module, "other", &call.method) == VKD_INVALID_ARGUMENT);
  REQUIRE(vkd_find_method(module, "accumulate", &call.method) == VKD_OK);
  vkd_port_info port = {0};
  REQUIRE(vkd_get_input_info(module, call.method, 0, &port) == VKD_INVALID_ARGUMENT);
  /* A caller that was built when the struct ended after `rank`. */
  port.struct_size = offsetof(vkd_port_info, min_shape);
  REQUIRE(vkd_get_input_info(module, call.method, 0, &port) == VKD_OK);
  REQUIRE(strcmp(port.name, "x") == 0 && port.rank == 1 && port.max_shape[0] == 0);

  float x[4] = {1, 2, 3, 4}, total[4];
  /* A caller that was built before tensors had buffers and calls could be stopped. */
  const size_t old_size = offsetof(vkd_tensor, buffer);
  vkd_tensor input = {old_size, VKD_FLOAT32, 1, {4}, NULL, x, 7, 7, 7, 7, 7};
  vkd_tensor output = {old_size, VKD_FLOAT32, 1, {4}, NULL, total, 7, 7, 7, 7, 7};
  call.struct_size = offsetof(vkd_call, should_stop);
  const vkd_tensor* inputs[] = {&input};
  vkd_tensor* outputs[] = {&output};
  call.inputs = inputs;
  call.outputs = outputs;
  call.input_count = call.output_count = 1;
  REQUIRE(vkd_run(module, &call) == VKD_OK && total[3] == 5);
  input.shape[0] = 3;
  REQUIRE(vkd_run(module, &call) == VKD_INVALID_INPUT);
  input.shape[0] = 4;
  REQUIRE(vkd_run(module, &call) == VKD_OK && total[3] == 9);
  REQUIRE(vkd_reset(module) == VKD_OK);
  REQUIRE(vkd_run(module, &call) == VKD_OK && total[3] == 5);
  vkd_destroy(module);
  return 0;
}
