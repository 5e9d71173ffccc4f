#include "memory/heaps.h"

#include <algorithm>

#include "memory/host_memory.h"

namespace vkd {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCached = kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
// Any other flag, such as protected or AMD's device-coherent, needs a feature that is not enabled.
constexpr VkMemoryPropertyFlags kPlain = kLocal | kCached | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

}  // namespace

std::vector<uint32_t> memory_types(const VkPhysicalDeviceMemoryProperties& memory,
                                   vkd_device_type device, uint32_t allowed, Home home) {
  std::vector<uint32_t> types;
  uint32_t heaps = 0;
  const auto add = [&](VkMemoryPropertyFlags wanted) {
    for (uint32_t index = 0; index < memory.memoryTypeCount; ++index) {
      const auto [flags, heap] = memory.memoryTypes[index];
      if (!(allowed >> index & 1) || (heaps >> heap & 1)) continue;
      if ((flags & wanted) != wanted || (flags & ~kPlain)) continue;
      types.push_back(index);
      heaps |= 1u << heap;
    }
  };
  if (home == Home::kHost) {
    add(kCached);
    add(kVisible);
    return types;
  }
  // A discrete GPU would read the host's memory across the bus, many times slower.
  const bool is_unified = device != VKD_DEVICE_DISCRETE_GPU;
  if (home == Home::kShared && is_unified) add(kLocal | kCached);
  add(kLocal);
  if (is_unified || types.empty()) add(0);
  return types;
}

bool is_mapped(VkMemoryPropertyFlags flags, vkd_device_type device, Home home) {
  if (home != Home::kShared) return home == Home::kHost;
  return device != VKD_DEVICE_DISCRETE_GPU && (flags & kCached) == kCached;
}

uint64_t device_capacity(const VkPhysicalDeviceMemoryProperties& memory, vkd_device_type device) {
  uint64_t total = 0;
  for (const uint32_t type : memory_types(memory, device, UINT32_MAX, Home::kDevice)) {
    total += memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size;
  }
  // Software drivers name a heap of a fixed size, and then hand out whatever the host has.
  return device == VKD_DEVICE_SOFTWARE ? std::max(total, host_memory_bytes()) : total;
}

}  // namespace vkd
