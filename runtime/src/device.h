// A logical device with its one queue.
#pragma once

#include <filesystem>

#include "instance.h"

namespace vkd {

struct Counters {
  uint64_t allocations = 0;
  uint64_t recordings = 0;
  uint64_t dispatches = 0;
};

class Device {
 public:
  Device(const Instance& instance, size_t index, std::filesystem::path cache = {});
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // Calls a vkCreate* function that has the usual arguments.
  template <typename Info, typename Handle>
  Owned<Handle> create(VkResult(VKAPI_PTR* make)(VkDevice, const Info*,
                                                 const VkAllocationCallbacks*, Handle*),
                       typename Owned<Handle>::Destroy destroy, const Info& info,
                       const char* action) const {
    Handle made;
    check(make(handle, &info, nullptr, &made), action);
    return {handle, made, destroy};
  }

  uint64_t property(const char* name) const;

  const DeviceDescription& description;
  const PhysicalDevice& physical;
  const std::filesystem::path cache_folder;
  const bool has_addresses;
  VkDevice handle = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  DeviceFunctions vk;
  VkPhysicalDeviceMemoryProperties memory{};
  Counters counters;
};

}  // namespace vkd
