// vkd-run --report: checks and times every target that fits the device, and writes a JSON file.
#pragma once

#include "options.h"

namespace vkd::runner {

// Gives whether a target fits, and every one that does is right. This process must not have used
// Vulkan.
bool write_device_report(const Options& options, const std::vector<npy::Array>& inputs,
                         const std::vector<npy::Array>& expected);

}  // namespace vkd::runner
