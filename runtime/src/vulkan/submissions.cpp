#include "vulkan/submissions.h"

#include <algorithm>

namespace vkd {
namespace {

constexpr std::chrono::milliseconds kPolling{3};
// Waiting can itself fail for lack of memory.
constexpr int kDrainAttempts = 16;

}  // namespace

Submissions::Submissions(Device& device) : device_(device) {
  const auto info = blank<VkFenceCreateInfo>(VK_STRUCTURE_TYPE_FENCE_CREATE_INFO);
  for (Owned<VkFence>& fence : fences_) {
    fence = device.create(device.vk.CreateFence, device.vk.DestroyFence, info, "create a fence");
  }
}

void Submissions::submit(const std::vector<VkCommandBuffer>& batch, Interruption& interruption) {
  if (under_way_ == kMost) finish_oldest(interruption);
  const VkFence fence = *fences_[(oldest_ + under_way_) % kMost];
  check(device_.vk.ResetFences(device_.handle, 1, &fence), "reset a fence");
  auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = static_cast<uint32_t>(batch.size());
  info.pCommandBuffers = batch.data();
  const VkResult result = device_.submit(info, fence);
  // Vulkan counts work that met a lost device as pending, and other failed work as never begun.
  if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) ++under_way_;
  check(result, "submit work");
}

void Submissions::wait(Interruption& interruption) {
  while (under_way_ != 0) finish_oldest(interruption);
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
    fail(VKD_DEVICE_ERROR, device_.description.name, " timed out: it did not finish in ",
         device_.timeout.count(), " ms (VKD_TIMEOUT_MS sets the limit)");
  }
  check(result, "finish work");
}

VkResult Submissions::retire_oldest(Interruption& interruption) {
  const VkResult result = await_oldest(interruption);
  if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) {
    oldest_ = (oldest_ + 1) % kMost;
    --under_way_;
  }
  return result;
}

VkResult Submissions::await_oldest(Interruption& interruption) {
  using std::chrono::nanoseconds;
  const VkFence fence = *fences_[oldest_];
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
