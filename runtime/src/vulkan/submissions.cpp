#include "vulkan/submissions.h"

#include <algorithm>

namespace vkd {
namespace {

constexpr std::chrono::milliseconds kPolling{3};
// Waiting can itself fail for lack of memory.
constexpr int kDrainAttempts = 16;

}  // namespace

void Semaphores::assign(const vkd_semaphore* given, size_t count) {
  handles.resize(count);
  values.resize(count);
  stages.assign(count, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  for (size_t i = 0; i < count; ++i) {
    handles[i] = handle_from<VkSemaphore>(given[i].handle);
    values[i] = given[i].value;
  }
}

Submissions::Submissions(Device& device) : device_(device) {
  add_fence();
  add_fence();
}

void Submissions::add_fence() {
  const auto info = blank<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO);
  const DeviceFunctions& vk = device_.vk;
  fences_.push_back(device_.create(vk.CreateFence, vk.DestroyFence, info, "create a fence"));
}

void Submissions::submit(const std::vector<VkCommandBuffer>& batch, Semaphores& waits,
                         Semaphores& signals) {
  if (under_way_ == fences_.size()) add_fence();
  const VkFence fence = *fences_[under_way_];
  check(device_.vk.ResetFences(device_.handle, 1, &fence), "reset a fence");
  auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = static_cast<uint32_t>(batch.size());
  info.pCommandBuffers = batch.data();
  auto timeline =
      blank<VkTimelineSemaphoreSubmitInfo>(VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  info.waitSemaphoreCount = timeline.waitSemaphoreValueCount = waits.size();
  info.pWaitSemaphores = waits.handles.data();
  info.pWaitDstStageMask = waits.stages.data();
  timeline.pWaitSemaphoreValues = waits.values.data();
  info.signalSemaphoreCount = timeline.signalSemaphoreValueCount = signals.size();
  info.pSignalSemaphores = signals.handles.data();
  timeline.pSignalSemaphoreValues = signals.values.data();
  // A device without timeline semaphores must not get that struct.
  for (const Semaphores* each : {&waits, &signals}) {
    for (const uint64_t value : each->values) info.pNext = value ? &timeline : info.pNext;
  }
  const VkResult result = device_.submit(info, fence);
  // Vulkan counts work that met a lost device as pending, and other failed work as never begun.
  if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) ++under_way_;
  check(result, "submit work");
  waits.clear();
  signals.clear();
}

void Submissions::wait(Interruption& interruption, size_t left) {
  while (under_way_ > left) finish_oldest(interruption);
}

// Fences are signalled in the order of their submissions.
bool Submissions::are_done() {
  if (under_way_ == 0) return true;
  const VkResult status = device_.vk.GetFenceStatus(device_.handle, *fences_[under_way_ - 1]);
  if (status != VK_NOT_READY) check(status, "finish work");
  return status == VK_SUCCESS;
}

void Submissions::drain() noexcept {
  Interruption none;
  for (int failures = 0; under_way_ != 0;) {
    const size_t before = under_way_;
    const VkResult result = retire_oldest(none);
    if (under_way_ == before && (result == VK_TIMEOUT || ++failures == kDrainAttempts)) {
      device_.abandon();
      under_way_ = 0;
    }
  }
}

void Submissions::finish_oldest(Interruption& interruption) {
  const VkResult result = retire_oldest(interruption);
  if (result == VK_TIMEOUT) {
    throw DeviceLost(concat(device_.description.name, " timed out: it did not finish in ",
                            device_.timeout.count(), " ms (VKD_TIMEOUT_MS sets the limit)"));
  }
  check(result, "finish work");
}

VkResult Submissions::retire_oldest(Interruption& interruption) {
  const VkResult result = await_oldest(interruption);
  if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) {
    std::rotate(fences_.begin(), fences_.begin() + 1, fences_.end());
    --under_way_;
  }
  return result;
}

VkResult Submissions::await_oldest(Interruption& interruption) {
  using std::chrono::nanoseconds;
  const VkFence fence = *fences_[0];
  const Clock::time_point start = Clock::now();
  // A discrete GPU may be done sooner than a sleeping thread wakes, so it is polled at first. Other
  // devices share their cores or their battery with the host.
  // It is asked at least once, so which functions a run calls does not depend on the scheduler.
  if (device_.description.type == VKD_DEVICE_DISCRETE_GPU) {
    VkResult status;
    do {
      status = device_.vk.GetFenceStatus(device_.handle, fence);
    } while (status == VK_NOT_READY && Clock::now() < start + kPolling);
    if (status < 0) return status;
  }
  const nanoseconds slice = std::min<nanoseconds>(
      device_.timeout, interruption.is_possible() ? Interruption::kInterval : nanoseconds::max());
  for (;;) {
    const VkResult result = device_.vk.WaitForFences(device_.handle, 1, &fence, VK_TRUE,
                                                     static_cast<uint64_t>(slice.count()));
    if (result != VK_TIMEOUT || Clock::now() - start >= device_.timeout) return result;
    interruption.poll();
  }
}

}  // namespace vkd
