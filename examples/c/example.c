/* usage: example MODEL.vkd [METHOD]
 * Runs a model on the smallest inputs that it takes: ones if they are float32, and else zeros. */
#include <stdio.h>
#include <stdlib.h>
#include <vkdelegate.h>

static void check(vkd_status status) {
  if (status == VKD_OK) return;
  fprintf(stderr, "%s: %s\n", vkd_status_text(status), vkd_last_error());
  exit(1);
}

static void* zeros(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (!memory) exit(1);
  return memory;
}

static size_t elements(const vkd_tensor* tensor) {
  size_t count = 1;
  for (uint32_t axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

/* The runtime calls this for each output, once it knows the shape. */
static int allocate(void* user, size_t index, vkd_tensor* tensor) {
  (void)user, (void)index;
  tensor->data = zeros(elements(tensor), vkd_dtype_size(tensor->dtype));
  return 0;
}

static void make_input(const vkd_port_info* port, vkd_tensor* tensor) {
  tensor->dtype = port->dtype;
  tensor->rank = port->rank;
  for (uint32_t axis = 0; axis < port->rank; ++axis) tensor->shape[axis] = port->min_shape[axis];
  allocate(NULL, 0, tensor);
  if (tensor->dtype != VKD_FLOAT32) return;
  for (size_t i = 0; i < elements(tensor); ++i) ((float*)tensor->data)[i] = 1;
}

static void show(const char* name, const vkd_tensor* tensor) {
  printf("%s: %s [", name, vkd_dtype_name(tensor->dtype));
  for (uint32_t axis = 0; axis < tensor->rank; ++axis) {
    printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
  }
  printf("]");
  if (tensor->dtype == VKD_FLOAT32 && elements(tensor) != 0) {
    printf(", starts with %g", *(const float*)tensor->data);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: example MODEL.vkd [METHOD]\n");
    return 2;
  }
  vkd_module* module;
  check(vkd_load_file(argv[1], NULL, &module));
  vkd_call call = {.struct_size = sizeof call, .allocate = allocate};
  check(vkd_find_method(module, argc > 2 ? argv[2] : "forward", &call.method));
  vkd_method_info method = {.struct_size = sizeof method};
  check(vkd_get_method_info(module, call.method, &method));

  /* The inputs, and then the outputs. */
  const size_t count = method.input_count + method.output_count;
  vkd_tensor* tensors = zeros(count, sizeof *tensors);
  vkd_tensor** pointers = zeros(count, sizeof *pointers);
  vkd_port_info port = {.struct_size = sizeof port};
  for (size_t i = 0; i < count; ++i) {
    pointers[i] = &tensors[i];
    tensors[i].struct_size = sizeof tensors[i];
    if (i >= method.input_count) continue;
    check(vkd_get_input_info(module, call.method, i, &port));
    make_input(&port, &tensors[i]);
  }
  call.inputs = (const vkd_tensor* const*)pointers;
  call.input_count = method.input_count;
  call.outputs = pointers + method.input_count;
  call.output_count = method.output_count;
  check(vkd_run(module, &call));

  for (size_t i = 0; i < method.output_count; ++i) {
    check(vkd_get_output_info(module, call.method, i, &port));
    show(port.name, call.outputs[i]);
  }
  for (size_t i = 0; i < count; ++i) free(tensors[i].data);
  free(pointers);
  free(tensors);
  vkd_destroy(module);
  return 0;
}
