// The device's clock, read between dispatches.
#pragma once

#include "vulkan/device.h"

namespace vkd {

class Timestamps {
 public:
  Timestamps(const Device& device, size_t count);

  // Records the reading `index`, for when all commands before it are done. The first resets all.
  void mark(VkCommandBuffer commands, size_t index) const;
  // The seconds from each reading to the next, once the commands have run.
  std::vector<double> intervals() const;

 private:
  const Device& device_;
  const uint32_t count_;
  Owned<VkQueryPool> pool_;
};

}  // namespace vkd
