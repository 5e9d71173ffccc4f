// VK_KHR_cooperative_matrix: its sizes, and the shaders that use it.
#pragma once

#include <string>
#include <vector>

#include "vulkan/vulkan_api.h"

namespace vkd {

// A property such as "cooperativeMatrix16x16x16" for each size in which a subgroup multiplies
// float16 matrices into float32 sums. The device must have the extension.
std::vector<std::string> matrix_properties(const InstanceFunctions& vk, VkInstance instance,
                                           VkPhysicalDevice device);

// Such a shader's pipeline must ask for full subgroups.
bool uses_matrices(const std::vector<uint32_t>& spirv);

}  // namespace vkd
