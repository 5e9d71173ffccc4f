// A Vulkan instance and the devices that it finds.
#pragma once

#include <memory>
#include <vector>

#include "selection.h"
#include "vulkan_api.h"

namespace vkd {

struct PhysicalDevice {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  bool portability_subset = false;
  bool has_matrices = false;
  uint32_t timestamp_bits = 0;
  double seconds_per_tick = 0;
};

// The variable's value, or "" if it is not set.
std::string environment(const char* name);

class Instance {
 public:
  // With VKD_VALIDATE=1, turns the Khronos validation layer on and logs its messages as errors.
  explicit Instance(Log log);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  InstanceFunctions vk;
  // Side by side, and never empty.
  std::vector<PhysicalDevice> devices;
  std::vector<DeviceDescription> descriptions;

 private:
  struct Handles {
    ~Handles();
    const InstanceFunctions& vk;
    VkInstance instance = VK_NULL_HANDLE;
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  };

  void create(bool validate);
  void listen_to_validation();
  void add_if_usable(VkPhysicalDevice handle);

  Log log_;
  Handles handles_{vk};
};

}  // namespace vkd
