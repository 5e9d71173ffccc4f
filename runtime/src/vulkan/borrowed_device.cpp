#include "vulkan/borrowed_device.h"

#include <algorithm>
#include <cstring>

#include "error.h"
#include "vulkan/matrices.h"

namespace vkd {
namespace {

// The struct of that type in the chain, or one of zeros.
template <typename Struct>
Struct chained(const VkDeviceCreateInfo& info, int32_t type) {
  for (const void* next = info.pNext; next;) {
    // Copied, since the application's headers may know types that ours do not.
    struct {
      int32_t type;
      const void* next;
    } link;
    std::memcpy(&link, next, sizeof link);
    if (link.type == type) return *static_cast<const Struct*>(next);
    next = link.next;
  }
  return {};
}

bool enables(const VkDeviceCreateInfo& info, const char* extension) {
  return std::any_of(info.ppEnabledExtensionNames,
                     info.ppEnabledExtensionNames + info.enabledExtensionCount,
                     [&](const char* name) { return std::strcmp(name, extension) == 0; });
}

// Each feature has a struct of its own, and a place in that of the version which took it in.
#define VKD_FEATURES(Name, TYPE) \
  chained<VkPhysicalDevice##Name>(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE)

bool enables_addresses(const VkDeviceCreateInfo& info) {
  return VKD_FEATURES(Vulkan12Features, VULKAN_1_2_FEATURES).bufferDeviceAddress ||
         VKD_FEATURES(BufferDeviceAddressFeatures, BUFFER_DEVICE_ADDRESS_FEATURES)
             .bufferDeviceAddress;
}

bool enables_matrices(const VkDeviceCreateInfo& info) {
  MatrixFeatures found;
  found.first = VKD_FEATURES(Vulkan12Features, VULKAN_1_2_FEATURES);
  const auto model = VKD_FEATURES(VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES);
  found.first.vulkanMemoryModel |= model.vulkanMemoryModel;
  found.first.vulkanMemoryModelDeviceScope |= model.vulkanMemoryModelDeviceScope;
  found.first.shaderFloat16 |=
      VKD_FEATURES(ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES).shaderFloat16;
  found.subgroups =
      VKD_FEATURES(SubgroupSizeControlFeaturesEXT, SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
#ifdef VK_VERSION_1_3
  found.subgroups.computeFullSubgroups |=
      VKD_FEATURES(Vulkan13Features, VULKAN_1_3_FEATURES).computeFullSubgroups;
#endif
  found.matrices = chained<decltype(found.matrices)>(info, found.matrices.sType);
  return found.are_all_set() && enables(info, kMatrixExtensions[0]);
}

// With the memory model on, atomics are invalid unless its device scope is on too.
bool forbids_atomics(const VkDeviceCreateInfo& info) {
  const auto core = VKD_FEATURES(Vulkan12Features, VULKAN_1_2_FEATURES);
  const auto own = VKD_FEATURES(VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES);
  return (core.vulkanMemoryModel && !core.vulkanMemoryModelDeviceScope) ||
         (own.vulkanMemoryModel && !own.vulkanMemoryModelDeviceScope);
}

#undef VKD_FEATURES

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

EnabledFeatures enabled_features(const vkd_vulkan_device& device) {
  if (!device.create_info) return {false, false};
  return {enables_addresses(*device.create_info), enables_matrices(*device.create_info)};
}

}  // namespace vkd
