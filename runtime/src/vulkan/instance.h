// A Vulkan instance and the devices that it finds, or the application's with the one that it lends.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "vulkan/borrowed_device.h"
#include "vulkan/process.h"
#include "vulkan/selection.h"
#include "vulkan/vulkan_api.h"

namespace vkd {

struct PhysicalDevice {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  bool portability_subset = false;
  uint32_t version = 0;  // of the core that may be used
  Features features;     // that the device is opened with
  uint32_t timestamp_bits = 0;
  double seconds_per_tick = 0;
};

// The variable's value in UTF-8, or "" if it is not set.
std::string environment(const char* name);

class Instance {
 public:
  // Vulkan is reached through `find`, or else the system's loader. With VKD_VALIDATE=1, an instance
  // of the runtime's own has the Khronos validation layer, whose messages go to a Listener.
  explicit Instance(PFN_vkGetInstanceProcAddr find = nullptr,
                    std::optional<vkd_vulkan_device> lent = {});
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  VkInstance handle() const { return handles_.instance; }
  bool is_validated() const { return handles_.messenger != VK_NULL_HANDLE; }
  // For when a device of it cannot be destroyed.
  void abandon() { handles_.is_owned = false; }

  const std::optional<vkd_vulkan_device> borrowed;
  InstanceFunctions vk;
  // Side by side, and never empty.
  std::vector<PhysicalDevice> devices;
  std::vector<DeviceDescription> descriptions;
  // Says so if a device was left out for having only Vulkan 1.0, or is empty.
  std::string too_old;

 private:
  struct Handles {
    ~Handles();
    const InstanceFunctions& vk;
    VkInstance instance = VK_NULL_HANDLE;
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
    bool is_owned = false;
  };

  void create(PFN_vkGetInstanceProcAddr find, bool validate);
  void load_functions(PFN_vkGetInstanceProcAddr find, VkInstance instance, bool validate);
  void listen_to_validation();
  void add_all();
  void add_if_usable(VkPhysicalDevice handle);

  ProcessClaim claim_;
  Handles handles_{vk};
};

}  // namespace vkd
