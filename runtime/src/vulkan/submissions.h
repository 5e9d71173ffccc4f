// The work that the device has been given and has not finished.
#pragma once

#include "vulkan/device.h"
#include "vulkan/interruption.h"

namespace vkd {

// At most two submissions are under way: the device never idles, and little is left to wait for
// when a run is stopped. A method that throws may leave them under way.
class Submissions {
 public:
  explicit Submissions(Device& device);

  void submit(const std::vector<VkCommandBuffer>& batch, Interruption& interruption);
  void wait(Interruption& interruption);
  // Waits, so that what the work uses can be freed. Abandons a device that does not answer.
  void drain() noexcept;

 private:
  static constexpr size_t kMost = 2;

  // Gives VK_TIMEOUT only once the device's time limit has passed.
  VkResult await_oldest(Interruption& interruption);
  VkResult retire_oldest(Interruption& interruption);
  void finish_oldest(Interruption& interruption);

  Device& device_;
  Owned<VkFence> fences_[kMost];
  size_t oldest_ = 0;
  size_t under_way_ = 0;
};

}  // namespace vkd
