// The order of recordings on the queue, and the waits for them.
#pragma once

#include "recording.h"

namespace vkd {

class Stream {
 public:
  explicit Stream(Device& device);

  // Waits if `recording` is already queued, so that it can be recorded or queued again.
  void release(const Recording& recording);
  void enqueue(const Recording& recording);
  // Queues copies through `site`, which is recorded again only if they differ from its last.
  void copy(Recording& site, const std::vector<Transfer>& transfers);

  // Submits all that is queued and waits for it. Throws if a shader reported a fault.
  void finish();
  // Forgets what is queued, after an error.
  void abandon() { queued_.clear(); }

  // The word in which shaders report faults.
  Span status() const { return status_.span(0, 4); }

 private:
  void submit(VkFence fence);
  void wait();
  void clear_status();
  void raise_faults();

  Device& device_;
  Buffer status_;
  Owned<VkFence> fence_;
  std::vector<const Recording*> queued_;
  std::vector<VkCommandBuffer> batch_;
  Fingerprint fingerprint_;
  bool broken_ = false;
};

}  // namespace vkd
