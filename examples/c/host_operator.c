/* usage: host_operator MODEL.vkd
 * Runs a model from four floats to four floats, and computes its operator demo::log_gamma in C. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vkdelegate.h>

/* `user` points to the results' memory, which must outlast the callback. */
static int run_host_operator(void* user, const vkd_host_call* call) {
  if (strcmp(call->name, "demo.log_gamma.default") != 0) return 1;
  const vkd_tensor* x = call->arguments[0];
  if (x->dtype != VKD_FLOAT32) return 1;
  size_t count = 1;
  for (uint32_t axis = 0; axis < x->rank; ++axis) count *= (size_t)x->shape[axis];
  float* values = realloc(*(float**)user, (count + 1) * sizeof *values);
  if (!values) return 1;
  *(float**)user = values;
  for (size_t i = 0; i < count; ++i) values[i] = lgammaf(((const float*)x->data)[i]);

  /* An argument is dense, but its axes may lie in any order. The result takes the same strides. */
  *call->results[0] = *x;
  call->results[0]->data = values;
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: host_operator MODEL.vkd\n");
    return 2;
  }
  float x[4] = {1, 2, 3, 4}, y[4], *results = NULL;
  const vkd_tensor input = {sizeof input, VKD_FLOAT32, .rank = 1, .shape = {4}, .data = x};
  vkd_tensor output = {sizeof output, VKD_FLOAT32, .rank = 1, .shape = {4}, .data = y};
  const vkd_call call = {.struct_size = sizeof call,
                         .inputs = (const vkd_tensor*[]){&input},
                         .input_count = 1,
                         .outputs = (vkd_tensor*[]){&output},
                         .output_count = 1};
  const vkd_load_options options = {
      .struct_size = sizeof options, .user = &results, .run_host_operator = run_host_operator};
  vkd_module* module = NULL;
  const int failed = vkd_load_file(argv[1], &options, &module) || vkd_run(module, &call);
  if (failed) {
    fprintf(stderr, "%s\n", vkd_last_error());
  } else {
    printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  }
  vkd_destroy(module);
  free(results);
  return failed;
}
