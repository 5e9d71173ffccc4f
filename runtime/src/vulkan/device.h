// One module's use of a logical device.
#pragma once

#include <chrono>
#include <filesystem>

#include "vulkan/connection.h"

namespace vkd {

struct Counters {
  uint64_t allocations = 0;
  uint64_t recordings = 0;
  uint64_t dispatches = 0;
  uint64_t submissions = 0;
  uint64_t copied_bytes = 0;
  uint64_t buffers = 0;       // the application's too
  uint64_t device_bytes = 0;  // held now
};

struct DeviceSettings {
  std::filesystem::path cache_folder;
  uint64_t timeout_ms = 0;       // 0 is the default for the type of device
  double max_submission_ms = 0;  // 0 for no bound
  Log log;                       // may be empty
  bool precompiles = false;      // all pipelines at load, and not each at its first use
};

class Device {
  bool was_open_ = false;
  const std::shared_ptr<Connection> connection_;

 public:
  Device(std::shared_ptr<Instance> found_by, size_t index, DeviceSettings chosen);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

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
  // After a failure of the device, so that later modules open a new one.
  void retire() { connection_->retire(); }
  // For a device that may still be working: from now on, nothing that it made is destroyed.
  void abandon() noexcept;

  void warn(const std::string& message) const;
  uint64_t property(const char* name) const;
  const std::shared_ptr<Instance>& instance() const { return connection_->instance; }
  size_t index() const { return connection_->index; }
  bool is_borrowed() const { return instance()->borrowed.has_value(); }
  // Whether another module has used it before this one.
  bool was_open() const { return was_open_; }

  const DeviceSettings settings;
  const DeviceDescription& description;
  const PhysicalDevice& physical;
  const DeviceFunctions& vk;
  const bool has_addresses;
  const std::chrono::milliseconds timeout;  // for one submission
  VkDevice handle;                          // null once it is abandoned
  VkPhysicalDeviceMemoryProperties memory{};
  Counters counters;
};

}  // namespace vkd
