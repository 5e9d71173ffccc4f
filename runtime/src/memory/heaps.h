// Which memory a buffer gets, and how much there is: plain functions of a device's description.
#pragma once

#include <vector>

#include "vkdelegate.h"
#include "vulkan/vulkan_api.h"

namespace vkd {

enum class Home {
  kDevice,
  kHost,
  kShared,  // mapped if the device shares the host's cached memory, and else as kDevice
};

// The memory types to try, of those in the mask `allowed`: the best first, and one per heap.
std::vector<uint32_t> memory_types(const VkPhysicalDeviceMemoryProperties& memory,
                                   vkd_device_type device, uint32_t allowed, Home home);
bool is_mapped(VkMemoryPropertyFlags flags, vkd_device_type device, Home home);

// The bytes that all buffers of Home::kDevice together cannot exceed.
uint64_t device_capacity(const VkPhysicalDeviceMemoryProperties& memory, vkd_device_type device);

}  // namespace vkd
