// The work that the device has been given and has not finished.
#pragma once

#include "interruption.h"
#include "vulkan/device.h"

namespace vkd {

// The application's semaphores, as VkSubmitInfo wants them.
struct Semaphores {
  void assign(const vkd_semaphore* given, size_t count);
  void clear() { assign(nullptr, 0); }
  uint32_t size() const { return static_cast<uint32_t>(handles.size()); }

  std::vector<VkSemaphore> handles;
  std::vector<uint64_t> values;
  std::vector<VkPipelineStageFlags> stages;
};

// A method that throws may leave submissions under way.
class Submissions {
 public:
  explicit Submissions(Device& device);

  // Once the device has taken the semaphores, they are cleared.
  void submit(const std::vector<VkCommandBuffer>& batch, Semaphores& waits, Semaphores& signals);
  // Waits until no more than `left` are under way.
  void wait(Interruption& interruption, size_t left = 0);
  bool are_done();
  // Waits, so that what the work uses can be freed. Abandons a device that does not answer.
  void drain() noexcept;

 private:
  void add_fence();
  // Gives VK_TIMEOUT only once the device's time limit has passed.
  VkResult await_oldest(Interruption& interruption);
  VkResult retire_oldest(Interruption& interruption);
  void finish_oldest(Interruption& interruption);

  Device& device_;
  std::vector<Owned<VkFence>> fences_;  // those under way first, from the oldest
  size_t under_way_ = 0;
};

}  // namespace vkd
