#include "execute/stream.h"

#include <algorithm>
#include <cstring>

namespace vkd {

Stream::Stream(Device& device)
    : device_(device), status_(device, 4, Home::kHost), submissions_(device) {
  clear_status();
}

void Stream::begin(Interruption interruption) {
  interruption_ = interruption;
  queued_.clear();
  submitted_ = 0;
  submissions_.wait(interruption_);
  borrows_buffers_ = false;
  if (!status_is_clear_) clear_status();
}

void Stream::release(const Recording& recording) {
  if (std::find(queued_.begin(), queued_.end(), &recording) != queued_.end()) finish();
}

void Stream::enqueue(const Recording& recording) {
  release(recording);
  queued_.push_back(&recording);
}

void Stream::copy(Recording& site, const std::vector<Transfer>& transfers) {
  if (transfers.empty()) return;
  release(site);
  fingerprint_.clear();
  for (const Transfer& transfer : transfers) {
    fingerprint_.add(transfer.source);
    fingerprint_.add(transfer.destination);
  }
  if (!site.matches(fingerprint_)) site.record(fingerprint_, transfers, {});
  enqueue(site);
}

void Stream::finish() {
  submit_queued(false, false);
  submissions_.wait(interruption_);
  borrows_buffers_ = false;
  if (queued_.empty()) return;
  queued_.clear();
  submitted_ = 0;
  raise_faults();
}

void Stream::submit_last(bool hurried) { submit_queued(hurried, true); }

void Stream::give_up() {
  interruption_ = {};
  queued_.clear();
  submitted_ = 0;
  const auto let_go = [&] {
    if (std::exchange(borrows_buffers_, false)) submissions_.drain();
  };
  try {
    if (device_.handle) submit_last(true);
  } catch (const Error& error) {
    let_go();
    fail(VKD_DEVICE_ERROR, "the semaphores are not signalled: ", error.what());
  }
  let_go();
}

void Stream::submit_queued(bool hurried, bool is_last) {
  batch_.clear();
  double share = 0;
  for (; submitted_ < queued_.size(); ++submitted_) {
    const Recording& recording = *queued_[submitted_];
    status_is_clear_ = false;
    borrows_buffers_ |= recording.borrows_buffers();
    for (size_t index = 0; index < recording.part_count(); ++index) {
      const Recording::Part& part = recording.part(index);
      if (is_too_long(share, part.share)) {
        submit_batch(hurried, false);
        share = 0;
        poll();
      }
      batch_.push_back(part.commands);
      share += part.share;
    }
    device_.counters.dispatches += recording.dispatch_count();
  }
  const bool has_semaphores = waits.size() + signals.size() != 0;
  if (!batch_.empty() || (is_last && has_semaphores)) submit_batch(hurried, is_last);
}

void Stream::submit_batch(bool hurried, bool is_last) {
  if (!hurried) submissions_.wait(interruption_, 1);
  Semaphores none;
  submissions_.submit(batch_, waits, is_last ? signals : none);
  batch_.clear();
}

void Stream::clear_status() {
  std::memset(status_.mapped, 0, status_.nbytes);
  status_.after_host_write();
  status_is_clear_ = true;
}

void Stream::raise_faults() {
  status_.before_host_read();
  uint32_t faults;
  std::memcpy(&faults, status_.mapped, sizeof faults);
  status_is_clear_ = faults == 0;
  if (status_is_clear_) return;
  using schema::Fault;
  static constexpr std::pair<Fault, const char*> kMessages[] = {
      {Fault::Singular, "a matrix is singular"},
      {Fault::NotPositiveDefinite, "a matrix is not positive-definite"},
      {Fault::BadCount, "a count is negative, or is not what the model says that it is"},
      {Fault::BadProbability, "probabilities are negative, not finite, too large or all zero"},
      {Fault::WindowsLeaveGaps, "the windows of an inverse STFT do not cover the signal"},
      {Fault::VastRegion, "a bin of a region of interest is not finite, or has over 32768 samples"},
      {Fault::BadRange, "the range of a histogram is not finite"},
      // What follows one of the faults above may well have these.
      {Fault::IndexOutOfRange,
       "an index is out of range for the tensor or embedding that it reads"},
      {Fault::DivisionByZero, "integer division by zero"}};
  for (const auto& [fault, message] : kMessages) {
    if (faults & static_cast<uint32_t>(fault)) fail(VKD_INVALID_INPUT, message);
  }
  fail(VKD_INTERNAL_ERROR,
       "a shader went outside an array, or overwrote the guard bytes of a tensor");
}

}  // namespace vkd
