#include "stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace vkd {

constexpr std::chrono::milliseconds kPolling{3};

Stream::Stream(Device& device) : device_(device), status_(device, 4, Home::kHost) {
  fence_ = device.create(device.vk.CreateFence, device.vk.DestroyFence,
                         blank<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO),
                         "create a fence");
  clear_status();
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
  if (broken_) fail(VKD_DEVICE_ERROR, "the device failed earlier; load the module again");
  if (queued_.empty()) return;
  try {
    for (const Recording* recording : queued_) {
      for (size_t part = 0; part < recording->part_count(); ++part) {
        if (part > 0) submit(VK_NULL_HANDLE);
        batch_.push_back(recording->part(part));
      }
      device_.counters.dispatches += recording->dispatch_count();
    }
    queued_.clear();
    submit(*fence_);
    wait();
    check(device_.vk.ResetFences(device_.handle, 1, &*fence_), "reset a fence");
  } catch (...) {
    broken_ = true;
    // Some parts may be running, and what they use is about to be freed.
    check(device_.vk.DeviceWaitIdle(device_.handle), "finish work");
    throw;
  }
  raise_faults();
}

// A discrete GPU may be done sooner than a sleeping thread wakes, so it is polled at first. Other
// devices share their cores or their battery with the host.
void Stream::wait() {
  if (device_.description.type == VKD_DEVICE_DISCRETE_GPU) {
    const auto end = std::chrono::steady_clock::now() + kPolling;
    while (device_.vk.GetFenceStatus(device_.handle, *fence_) == VK_NOT_READY &&
           std::chrono::steady_clock::now() < end) {
    }
  }
  check(device_.vk.WaitForFences(device_.handle, 1, &*fence_, VK_TRUE, UINT64_MAX), "finish work");
}

void Stream::submit(VkFence fence) {
  auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = static_cast<uint32_t>(batch_.size());
  info.pCommandBuffers = batch_.data();
  check(device_.vk.QueueSubmit(device_.queue, 1, &info, fence), "submit work");
  batch_.clear();
}

void Stream::clear_status() {
  std::memset(status_.mapped, 0, status_.nbytes);
  status_.after_host_write();
}

void Stream::raise_faults() {
  status_.before_host_read();
  uint32_t faults;
  std::memcpy(&faults, status_.mapped, sizeof faults);
  if (faults == 0) return;
  clear_status();
  const auto has = [&](schema::Fault fault) { return faults & static_cast<uint32_t>(fault); };
  if (has(schema::Fault::IndexOutOfRange)) {
    fail(VKD_INVALID_INPUT, "an index is out of range for the tensor or embedding that it reads");
  }
  if (has(schema::Fault::DivisionByZero)) fail(VKD_INVALID_INPUT, "integer division by zero");
  fail(VKD_INTERNAL_ERROR, "a shader overwrote the guard bytes of a tensor");
}

}  // namespace vkd
