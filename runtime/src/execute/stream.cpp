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
  submissions_.wait(interruption_);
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
  if (queued_.empty()) return;
  status_is_clear_ = false;
  try {
    submit_queued();
    submissions_.wait(interruption_);
  } catch (...) {
    // The application may free its buffers as soon as the run returns.
    const auto borrows = [](const Recording* recording) { return recording->borrows_buffers(); };
    if (std::any_of(queued_.begin(), queued_.end(), borrows)) submissions_.drain();
    throw;
  }
  queued_.clear();
  raise_faults();
}

void Stream::submit_queued() {
  batch_.clear();
  double cost = 0;
  for (const Recording* recording : queued_) {
    for (size_t index = 0; index < recording->part_count(); ++index) {
      const Recording::Part& part = recording->part(index);
      if (is_too_long(cost, part.cost)) {
        submissions_.submit(batch_, interruption_);
        batch_.clear();
        cost = 0;
        poll();
      }
      batch_.push_back(part.commands);
      cost += part.cost;
    }
    device_.counters.dispatches += recording->dispatch_count();
  }
  submissions_.submit(batch_, interruption_);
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
  const auto has = [&](schema::Fault fault) { return faults & static_cast<uint32_t>(fault); };
  if (has(schema::Fault::IndexOutOfRange)) {
    fail(VKD_INVALID_INPUT, "an index is out of range for the tensor or embedding that it reads");
  }
  if (has(schema::Fault::DivisionByZero)) fail(VKD_INVALID_INPUT, "integer division by zero");
  fail(VKD_INTERNAL_ERROR,
       "a shader went outside an array, or overwrote the guard bytes of a tensor");
}

}  // namespace vkd
