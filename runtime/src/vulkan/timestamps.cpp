#include "vulkan/timestamps.h"

namespace vkd {

Timestamps::Timestamps(const Device& device, size_t count)
    : device_(device), count_(static_cast<uint32_t>(count)) {
  if (device.physical.timestamp_bits == 0) {
    fail(VKD_UNSUPPORTED, device.description.name, " cannot time its dispatches");
  }
  auto info = blank<VkQueryPoolCreateInfo>(VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO);
  info.queryType = VK_QUERY_TYPE_TIMESTAMP;
  info.queryCount = count_;
  pool_ = device.create(device.vk.CreateQueryPool, device.vk.DestroyQueryPool, info, "hold times");
}

void Timestamps::mark(VkCommandBuffer commands, size_t index) const {
  if (index == 0) device_.vk.CmdResetQueryPool(commands, *pool_, 0, count_);
  device_.vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, *pool_,
                               static_cast<uint32_t>(index));
}

std::vector<double> Timestamps::intervals() const {
  std::vector<uint64_t> ticks(count_);
  check(device_.vk.GetQueryPoolResults(device_.handle, *pool_, 0, count_, count_ * sizeof ticks[0],
                                       ticks.data(), sizeof ticks[0],
                                       VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read times");
  const uint64_t mask = UINT64_MAX >> (64 - device_.physical.timestamp_bits);
  std::vector<double> seconds;
  for (uint32_t i = 1; i < count_; ++i) {
    seconds.push_back(static_cast<double>((ticks[i] - ticks[i - 1]) & mask) *
                      device_.physical.seconds_per_tick);
  }
  return seconds;
}

}  // namespace vkd
