#include "exercise.h"

#include <algorithm>
#include <list>
#include <string>
#include <vector>

#include "api/sized.h"

namespace vkd {
namespace {

constexpr uint64_t kLargestTensor = 1 << 20;
// How far sizes lie above their least. The second run is submitted, and the last is profiled.
constexpr uint8_t kGrowths[] = {0, 3, 1};
using Storage = std::list<std::vector<uint8_t>>;

// Exactly the bytes that the shape needs, so that AddressSanitizer sees one more.
bool give_data(vkd_tensor& tensor, Storage& storage, uint8_t fill) {
  uint64_t nbytes = vkd_dtype_size(tensor.dtype);
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
    if (__builtin_mul_overflow(nbytes, tensor.shape[axis], &nbytes)) return false;
  }
  if (nbytes > kLargestTensor) return false;
  std::vector<uint8_t>& bytes = storage.emplace_back(nbytes);
  if (nbytes != 0) bytes[0] = fill;
  tensor.data = bytes.data();
  return true;
}

vkd_status run_once(vkd_module* module, size_t index, uint8_t growth, bool stops) {
  auto method = sized<vkd_method_info>();
  if (const vkd_status status = vkd_get_method_info(module, index, &method)) return status;
  Storage storage;
  std::vector<vkd_tensor> tensors(method.input_count + method.output_count, sized<vkd_tensor>());
  for (size_t i = 0; i < method.input_count; ++i) {
    auto port = sized<vkd_port_info>();
    if (const vkd_status status = vkd_get_input_info(module, index, i, &port)) return status;
    tensors[i].dtype = port.dtype;
    tensors[i].rank = port.rank;
    for (uint32_t axis = 0; axis < port.rank; ++axis) {
      const int64_t low = port.min_shape[axis], high = port.max_shape[axis];
      tensors[i].shape[axis] = low + std::min<int64_t>(growth, (high < 0 ? INT64_MAX : high) - low);
    }
    give_data(tensors[i], storage, growth);
  }
  std::vector<vkd_tensor*> pointers;
  for (vkd_tensor& tensor : tensors) pointers.push_back(&tensor);

  auto call = sized<vkd_call>();
  call.method = index;
  call.inputs = pointers.data();
  call.input_count = method.input_count;
  call.outputs = pointers.data() + method.input_count;
  call.output_count = method.output_count;
  call.user = &storage;
  call.allocate = [](void* user, size_t, vkd_tensor* output) -> int {
    return !give_data(*output, *static_cast<Storage*>(user), 0);
  };
  if (growth == 1) call.on_dispatch = [](void*, const vkd_dispatch_time*) {};
  if (stops) call.should_stop = [](void*) { return 1; };
  if (growth != 3) return vkd_run(module, &call);
  int is_done = 0;
  if (const vkd_status status = vkd_submit(module, &call)) return status;
  const vkd_status polled = vkd_poll(module, &is_done);
  return polled ? polled : vkd_wait(module);
}

}  // namespace

vkd_load_options exercise_options(PFN_vkGetInstanceProcAddr vulkan, const char* device) {
  auto options = sized<vkd_load_options>();
  options.device = device;
  options.target = options.cache_dir = "";
  options.self_check = VKD_OFF;
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(vulkan);
  options.run_host_operator = [](void*, const vkd_host_call* call) {
    if (call->argument_count == 0) return 1;
    static thread_local Storage storage;
    storage.clear();
    vkd_tensor result = *call->arguments[0];
    if (!give_data(result, storage, 1)) return 1;
    for (size_t i = 0; i < call->result_count; ++i) *call->results[i] = result;
    return 0;
  };
  return options;
}

void exercise(vkd_module* module, bool stops, const std::function<void(vkd_status)>& on_status) {
  auto info = sized<vkd_module_info>();
  on_status(vkd_get_module_info(module, &info));
  for (size_t method = 0; method < std::min<size_t>(info.method_count, 4); ++method) {
    for (const uint8_t growth : kGrowths) on_status(run_once(module, method, growth, stops));
  }
  on_status(vkd_reset(module));
}

}  // namespace vkd
