#include "vulkan/borrowed_device.h"

#include "error.h"

namespace vkd {
namespace {

// With the memory model on, atomics are invalid unless its device scope is on too.
bool forbids_atomics(const VkDeviceCreateInfo& info) {
  return is_set(info.pNext, "vulkanMemoryModel") &&
         !is_set(info.pNext, "vulkanMemoryModelDeviceScope");
}

}  // namespace

void verify_borrowed(const vkd_vulkan_device& device) {
  if (!device.instance || !device.physical_device || !device.device || !device.queue) {
    fail(VKD_INVALID_ARGUMENT, "vulkan_device needs its instance, both devices and its queue");
  }
  if (!device.lock_queue != !device.unlock_queue) {
    fail(VKD_INVALID_ARGUMENT, "vulkan_device needs both lock_queue and unlock_queue, or neither");
  }
  if (device.api_version < VK_API_VERSION_1_1) {
    fail(VKD_UNSUPPORTED, "the api_version of vulkan_device must be at least Vulkan 1.1");
  }
  if (device.create_info && forbids_atomics(*device.create_info)) {
    fail(VKD_UNSUPPORTED,
         "the device has vulkanMemoryModel enabled, so shaders need vulkanMemoryModelDeviceScope");
  }
}

Features usable_features(const vkd_vulkan_device& device, uint32_t version,
                         const Features& offered) {
  Features usable;
  const VkDeviceCreateInfo info = device.create_info ? *device.create_info : VkDeviceCreateInfo{};
  for (const std::string_view name : enabled_features(info, version)) {
    if (offered.count(name)) usable.insert(name);
  }
  return usable;
}

}  // namespace vkd
