// The order of recordings on the queue, and the waits for them.
#pragma once

#include "execute/recording.h"
#include "vulkan/submissions.h"

namespace vkd {

class Stream {
 public:
  // Work that failed or was stopped may still be under way. Declared after all that the work uses,
  // this waits for it before those are freed.
  struct Guard {
    ~Guard() { stream.submissions_.drain(); }
    Stream& stream;
  };

  explicit Stream(Device& device);

  // Starts a run: forgets what an earlier one left queued, and waits for what it left under way.
  void begin(Interruption interruption);
  // Throws if the caller wants the run to stop. Waits do so too.
  void poll() { interruption_.poll(); }

  // Waits if `recording` is already queued, so that it can be recorded or queued again.
  void release(const Recording& recording);
  void enqueue(const Recording& recording);
  // Queues copies through `site`, which is recorded again only if they differ from its last.
  void copy(Recording& site, const std::vector<Transfer>& transfers);

  // Submits all that is queued and waits for it. Throws if a shader reported a fault.
  void finish();

  // The word in which shaders report faults.
  Span status() const { return status_.span(0, 4); }

 private:
  void submit_queued();
  void clear_status();
  void raise_faults();

  Device& device_;
  Buffer status_;
  bool status_is_clear_ = false;
  Submissions submissions_;
  Interruption interruption_;
  std::vector<const Recording*> queued_;
  std::vector<VkCommandBuffer> batch_;
  Fingerprint fingerprint_;
};

}  // namespace vkd
