// What a device that the application opened lets the runtime use.
#pragma once

#include "vkdelegate.h"
#include "vulkan/vulkan_api.h"

namespace vkd {

// Throws if a handle is missing, or if the description contradicts itself.
void verify_borrowed(const vkd_vulkan_device& device);

// The optional features that targets use, of those that were enabled.
struct EnabledFeatures {
  bool addresses = true;
  bool matrices = true;
};

EnabledFeatures enabled_features(const vkd_vulkan_device& device);

}  // namespace vkd
