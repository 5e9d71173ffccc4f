// A Vulkan driver that runs no shaders, so that thousands of programs can be loaded in a second.
// It aborts on a call that a real driver need not survive, such as a range outside its buffer.
#pragma once

#include "vulkan/vulkan_api.h"

namespace vkd {

// Its two devices, as vkd_load_options names them. One needs staging and the other does not.
inline constexpr const char* kNullDevices[] = {"discrete", "unified"};
constexpr uint64_t kNullHeapBytes = 16 << 20;

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL null_vulkan(VkInstance instance, const char* name);

}  // namespace vkd
