// The Vulkan functions in use, looked up at run time, and ownership of Vulkan's handles.
#pragma once

#ifndef VK_NO_PROTOTYPES
#define VK_NO_PROTOTYPES
#endif
#include <vulkan/vulkan.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

// clang-format off
#define VKD_CORE_INSTANCE_FUNCTIONS(X) \
  X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties) \
  X(CreateDevice) X(GetDeviceProcAddr)
#define VKD_VALIDATION_FUNCTIONS(X) X(CreateDebugUtilsMessengerEXT) X(DestroyDebugUtilsMessengerEXT)
#define VKD_INSTANCE_FUNCTIONS(X) \
  VKD_CORE_INSTANCE_FUNCTIONS(X) VKD_VALIDATION_FUNCTIONS(X) X(GetInstanceProcAddr)

#define VKD_CORE_DEVICE_FUNCTIONS(X) \
  X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) \
  X(CreateFence) X(DestroyFence) X(WaitForFences) X(ResetFences) X(GetFenceStatus) \
  X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) \
  X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory) \
  X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges) \
  X(CreateBufferView) X(DestroyBufferView) X(CreateShaderModule) X(DestroyShaderModule) \
  X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) \
  X(CreatePipelineLayout) X(DestroyPipelineLayout) X(CreateComputePipelines) X(DestroyPipeline) \
  X(CreateDescriptorPool) X(DestroyDescriptorPool) X(AllocateDescriptorSets) \
  X(UpdateDescriptorSets) X(CreateCommandPool) X(DestroyCommandPool) X(ResetCommandPool) \
  X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) \
  X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdPushConstants) X(CmdDispatch) \
  X(CmdDispatchBase) X(CmdCopyBuffer) X(CmdPipelineBarrier) \
  X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
  X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults) \
  X(CmdResetQueryPool) X(CmdWriteTimestamp)
#define VKD_DEVICE_FUNCTIONS(X) VKD_CORE_DEVICE_FUNCTIONS(X) X(GetBufferDeviceAddress)
// clang-format on

namespace vkd {

#define VKD_MEMBER(name) PFN_vk##name name = nullptr;
struct InstanceFunctions {
  VKD_INSTANCE_FUNCTIONS(VKD_MEMBER)
};
struct DeviceFunctions {
  VKD_DEVICE_FUNCTIONS(VKD_MEMBER)
};
#undef VKD_MEMBER

// Opens the system's Vulkan loader, once per process.
PFN_vkGetInstanceProcAddr open_loader();

// Keeps the drivers that the loader has opened in memory. It would else open and close them for
// each instance, and they leak memory and files each time.
void keep_drivers_loaded();

// Throws unless `result` is VK_SUCCESS. Vulkan's other positive results mean that a call did not do
// all that it was asked to. `action` completes "Vulkan could not ...".
void check(VkResult result, const char* action);
// Throws if a call that claimed success gave a null handle, pointer or address.
void check_given(bool is_given, const char* action);

// The handle or pointer that `call` writes through its argument.
template <typename Handle, typename Call>
Handle obtain(const char* action, Call call) {
  Handle handle{};
  check(call(&handle), action);
  check_given(handle != Handle{}, action);
  return handle;
}

// Runs one of Vulkan's "ask for the count, then for the items" functions. VK_INCOMPLETE says that
// the list grew in between. If it keeps saying so, the items that did come are still valid.
template <typename Item, typename Query>
std::vector<Item> enumerate(const char* action, Query query) {
  constexpr int kAttempts = 4;
  const auto is_whole = [&](VkResult result) {
    if (result != VK_INCOMPLETE) check(result, action);
    return result == VK_SUCCESS;
  };
  for (int attempt = 1;; ++attempt) {
    uint32_t count = 0;
    const bool is_counted = is_whole(query(&count, nullptr));
    std::vector<Item> items(count);
    const bool is_filled = count == 0 || is_whole(query(&count, items.data()));
    if (count < items.size()) items.resize(count);
    if ((is_counted && is_filled) || attempt == kAttempts) return items;
  }
}

// Throws if the driver lacks a function that it must have.
PFN_vkVoidFunction required(PFN_vkVoidFunction function, const char* name);

// A zeroed Vulkan struct of the given type.
template <typename Struct>
Struct blank(VkStructureType type) {
  Struct value{};
  value.sType = type;
  return value;
}

// The C API passes handles as integers. They are pointers or integers by platform, and 64 bits.
template <typename Handle>
Handle handle_from(uint64_t bits) {
  Handle handle;
  std::memcpy(&handle, &bits, sizeof bits);
  return handle;
}

// Owns one handle that a device made. It is left alone if `*device` has become null.
template <typename Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(const VkDevice* device, Handle handle, Destroy destroy)
      : device_(device), handle_(handle), destroy_(destroy) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (device_ && *device_) destroy_(*device_, handle_, nullptr);
  }

  const Handle& operator*() const { return handle_; }

 private:
  const VkDevice* device_ = nullptr;
  Handle handle_ = VK_NULL_HANDLE;
  Destroy destroy_ = nullptr;
};

}  // namespace vkd
