#include "methods.h"

#include <exception>

#include "api/sized.h"

namespace vkd::language {
namespace {

struct Call {
  const Methods& methods;
  // Gives memory for so many elements of `dtype`; unset for a method without an output.
  std::function<void*(size_t)> room{};
  vkd_dtype dtype = VKD_INT64;
  std::exception_ptr failure{};
};

int allocate(void* user, size_t, vkd_tensor* output) {
  Call& call = *static_cast<Call*>(user);
  try {
    expect(output->dtype == call.dtype, "a method's result has the wrong dtype");
    size_t count = 1;
    for (uint32_t axis = 0; axis < output->rank; ++axis) {
      count *= static_cast<size_t>(output->shape[axis]);
    }
    output->data = call.room(count);
    return 0;
  } catch (...) {
    call.failure = std::current_exception();
    return 1;
  }
}

int should_stop(void* user) {
  const Methods& methods = static_cast<Call*>(user)->methods;
  return methods.should_stop(methods.user);
}

void perform(Call call, const char* name, std::initializer_list<vkd_tensor> inputs) {
  std::vector<const vkd_tensor*> pointers;
  for (const vkd_tensor& each : inputs) pointers.push_back(&each);
  vkd_tensor result = tensor_of(call.dtype, nullptr, {});
  vkd_tensor* const outputs[] = {&result};
  auto order = sized<vkd_call>();
  require_ok(vkd_find_method(call.methods.module, name, &order.method));
  order.inputs = pointers.data();
  order.input_count = pointers.size();
  order.outputs = outputs;
  order.output_count = call.room ? 1 : 0;
  order.user = &call;
  order.allocate = allocate;
  if (call.methods.should_stop) order.should_stop = should_stop;
  const vkd_status status = vkd_run(call.methods.module, &order);
  if (call.failure) std::rethrow_exception(call.failure);
  require_ok(status);
}

// Even an empty result needs an address.
template <typename Element>
std::function<void*(size_t)> room_in(std::vector<Element>& result) {
  return [&result](size_t count) {
    result.reserve(1);
    result.resize(count);
    return result.data();
  };
}

}  // namespace

void require_ok(vkd_status status) {
  if (status != VKD_OK) fail(status, vkd_last_error());
}

vkd_tensor tensor_of(vkd_dtype dtype, const void* data, std::initializer_list<size_t> shape) {
  auto tensor = sized<vkd_tensor>();
  tensor.dtype = dtype;
  tensor.data = const_cast<void*>(data);
  for (const size_t size : shape) tensor.shape[tensor.rank++] = static_cast<int64_t>(size);
  return tensor;
}

void Methods::run(const char* name, std::initializer_list<vkd_tensor> inputs) const {
  perform({*this}, name, inputs);
}

void Methods::run(const char* name, std::initializer_list<vkd_tensor> inputs,
                  std::vector<int64_t>& result) const {
  perform({*this, room_in(result), VKD_INT64}, name, inputs);
}

void Methods::run(const char* name, std::initializer_list<vkd_tensor> inputs,
                  std::vector<float>& result) const {
  perform({*this, room_in(result), VKD_FLOAT32}, name, inputs);
}

int64_t Methods::number(const char* name, std::initializer_list<vkd_tensor> inputs) const {
  std::vector<int64_t> result;
  run(name, inputs, result);
  expect(result.size() == 1, "a method gives other than one number");
  return result[0];
}

}  // namespace vkd::language
