// What a device that the application opened lets the runtime use.
#pragma once

#include "vkdelegate.h"
#include "vulkan/features.h"

namespace vkd {

// Throws if a handle is missing, or if the description contradicts itself.
void verify_borrowed(const vkd_vulkan_device& device);

// Those of `offered` that the application has enabled.
Features usable_features(const vkd_vulkan_device& device, uint32_t version,
                         const Features& offered);

}  // namespace vkd
