#include "faulty_vulkan.h"

#include <cstring>
#include <thread>
#include <tuple>

namespace vkd {
namespace {

FaultyVulkan* current = nullptr;

}  // namespace

template <size_t kId, typename Function>
struct Hook;

template <size_t kId, typename Result, typename... Arguments>
struct Hook<kId, Result(VKAPI_PTR*)(Arguments...)> {
  using Function = Result(VKAPI_PTR*)(Arguments...);
  static inline Function real;
  static inline const char* name;

  static PFN_vkVoidFunction wrap(PFN_vkVoidFunction function, const char* its_name) {
    real = reinterpret_cast<Function>(function);
    name = its_name;
    return reinterpret_cast<PFN_vkVoidFunction>(call);
  }

  static VKAPI_ATTR Result VKAPI_CALL call(Arguments... arguments) {
    if constexpr (std::is_same_v<Result, VkResult>) {
      const VkResult fault = current->fault_of(name);
      // To the driver below, the work of a lost device is done, and so what it used may be freed.
      const bool waits =
          !std::strcmp(name, "WaitForFences") || !std::strcmp(name, "GetFenceStatus");
      if (fault == VK_ERROR_DEVICE_LOST && (waits || !std::strcmp(name, "QueueSubmit"))) {
        finish(arguments...);
      }
      if constexpr (std::is_same_v<Function, PFN_vkWaitForFences>) {
        const uint64_t nanoseconds = std::get<4>(std::tuple(arguments...));
        if (fault == VK_TIMEOUT) std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds));
        // Only the chosen wait times out, however slow the driver is.
        if (fault == VK_SUCCESS) return finish(arguments...), VK_SUCCESS;
      }
      if (fault != VK_SUCCESS) return fault == kEmptySuccess ? VK_SUCCESS : fault;
      const VkResult result = real(arguments...);
      if (result == VK_SUCCESS) current->count(name);
      return result;
    } else {
      if (current->idle == name) return Result();
      current->count(name);
      return real(arguments...);
    }
  }

  static void finish(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    if constexpr (std::is_same_v<Function, PFN_vkQueueSubmit>) real(queue, count, info, fence);
  }
  static void finish(VkDevice device, uint32_t, const VkFence* fence, VkBool32, uint64_t) {
    finish(device, *fence);
  }
  static void finish(VkDevice device, VkFence fence) {
    reinterpret_cast<PFN_vkWaitForFences>(current->find_on_device_(device, "vkWaitForFences"))(
        device, 1, &fence, VK_TRUE, UINT64_MAX);
  }
  static void finish(...) {}
};

namespace {

PFN_vkVoidFunction hooked(PFN_vkVoidFunction function, const char* wanted) {
  if (!function || current->missing == wanted) return nullptr;
#define VKD_HOOK(name)                  \
  if (!std::strcmp(wanted, "vk" #name)) \
    return Hook<__COUNTER__, PFN_vk##name>::wrap(function, #name);
  VKD_HOOK(CreateInstance)
  VKD_HOOK(EnumerateInstanceExtensionProperties)
  VKD_INSTANCE_FUNCTIONS(VKD_HOOK)
  VKD_DEVICE_FUNCTIONS(VKD_HOOK)
#undef VKD_HOOK
  return function;
}

}  // namespace

FaultyVulkan::FaultyVulkan(PFN_vkGetInstanceProcAddr driver) : driver_(driver) { current = this; }

FaultyVulkan::~FaultyVulkan() { current = nullptr; }

PFN_vkVoidFunction FaultyVulkan::find(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction function = current->driver_(instance, name);
  if (std::strcmp(name, "vkGetDeviceProcAddr") != 0 || current->missing == name)
    return hooked(function, name);
  current->find_on_device_ = reinterpret_cast<PFN_vkGetDeviceProcAddr>(function);
  const PFN_vkGetDeviceProcAddr find_on_device = [](VkDevice device, const char* wanted) {
    return hooked(current->find_on_device_(device, wanted), wanted);
  };
  return reinterpret_cast<PFN_vkVoidFunction>(find_on_device);
}

VkResult FaultyVulkan::fault_of(const std::string& name) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const bool is_status = name == "GetFenceStatus", is_wait = name == "WaitForFences";
  // Polling asks as often as time allows, which must not shift the calls after it.
  const bool is_new = !is_status || !is_polling_;
  if (name != "CreateComputePipelines") is_polling_ = is_status;
  if (is_new) calls.push_back(name);
  const size_t index = calls.size() - 1;
  if (is_new && name == awaited_ && earlier_-- == 0) failing_ = index;
  if (index < failing_ || fault_ == VK_SUCCESS) return VK_SUCCESS;
  const bool is_first = failed.empty();
  if (fault_ == VK_TIMEOUT) {
    if (!is_first && !stays_stuck) return VK_SUCCESS;
    if (is_first && is_wait) failed = name;
    return is_wait ? VK_TIMEOUT : is_status ? VK_NOT_READY : VK_SUCCESS;
  }
  if (is_first) failed = name;
  const bool lasts =
      fault_ == VK_ERROR_DEVICE_LOST && (is_wait || is_status || name == "QueueSubmit");
  return is_first || lasts ? fault_ : VK_SUCCESS;
}

void FaultyVulkan::count(const std::string& name) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto add = [&](const std::string& kind, int change) {
    if ((handles[kind] += change) == 0) handles.erase(kind);
  };
  if (name == "AllocateMemory" || name == "FreeMemory")
    return add("Memory", name[0] == 'A' ? 1 : -1);
  if (name == "CreateComputePipelines") return add("Pipeline", 1);
  if (name.rfind("Create", 0) == 0) add(name.substr(6), 1);
  if (name.rfind("Destroy", 0) == 0) add(name.substr(7), -1);
}

}  // namespace vkd
