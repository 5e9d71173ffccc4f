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

  // The next submission waits for the first, and the last of the run signals the second.
  Semaphores waits, signals;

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
  // Submits what is left of a run. Unless it is `hurried`, no more than two submissions are under
  // way: the device never idles, and little is left to wait for when the run is stopped.
  void submit_last(bool hurried);
  bool is_done() { return submissions_.are_done(); }
  // For a run that has failed: forgets what is queued, sees to the semaphores, and waits for work
  // on the application's buffers, which it may free as soon as the call returns.
  void give_up();
  // For when the caller who could stop a wait has gone.
  void forget_caller() { interruption_ = {}; }

  // The word in which shaders report faults.
  Span status() const { return status_.span(0, 4); }
  void clear_status();

 private:
  void submit_queued(bool hurried, bool is_last);
  void submit_batch(bool hurried, bool is_last);
  void raise_faults();

  Device& device_;
  Buffer status_;
  bool status_is_clear_ = false;
  Submissions submissions_;
  Interruption interruption_;
  std::vector<const Recording*> queued_;
  size_t submitted_ = 0;          // of those
  bool borrows_buffers_ = false;  // what may be under way
  std::vector<VkCommandBuffer> batch_;
  Fingerprint fingerprint_;
};

}  // namespace vkd
