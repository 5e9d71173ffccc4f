// A logical device with its one queue: the runtime's own, or one that the application lends.
#pragma once

#include <chrono>
#include <filesystem>

#include "vulkan/instance.h"

namespace vkd {

struct Counters {
  uint64_t allocations = 0;
  uint64_t recordings = 0;
  uint64_t dispatches = 0;
  uint64_t submissions = 0;
  uint64_t buffers = 0;       // the application's too
  uint64_t device_bytes = 0;  // held now
};

class Device {
 public:
  // A `timeout_ms` of 0 is the default for the type of device.
  Device(Instance& instance, size_t index, std::filesystem::path cache, uint64_t timeout_ms);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // Calls a vkCreate* function that has the usual arguments.
  template <typename Info, typename Handle>
  Owned<Handle> create(VkResult(VKAPI_PTR* make)(VkDevice, const Info*,
                                                 const VkAllocationCallbacks*, Handle*),
                       typename Owned<Handle>::Destroy destroy, const Info& info,
                       const char* action) const {
    const auto call = [&](Handle* made) { return make(handle, &info, nullptr, made); };
    return {&handle, obtain<Handle>(action, call), destroy};
  }

  VkResult submit(const VkSubmitInfo& info, VkFence fence);
  // For a device that may still be working: from now on, nothing that it made is destroyed.
  void abandon() noexcept;

  uint64_t property(const char* name) const;
  bool is_borrowed() const { return instance_.borrowed.has_value(); }

  const DeviceDescription& description;
  const PhysicalDevice& physical;
  const std::filesystem::path cache_folder;
  const bool has_addresses;
  const std::chrono::milliseconds timeout;  // for one submission
  VkDevice handle = VK_NULL_HANDLE;         // null again once it is abandoned
  DeviceFunctions vk;
  VkPhysicalDeviceMemoryProperties memory{};
  Counters counters;

 private:
  void open();
  void load_functions();
  void close() noexcept;

  Instance& instance_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

}  // namespace vkd
