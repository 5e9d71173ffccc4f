// VK_KHR_cooperative_matrix, with the features that shaders need beside it.
#pragma once

#include <string>
#include <vector>

#include "vulkan/vulkan_api.h"

namespace vkd {

inline constexpr const char* kMatrixExtensions[] = {"VK_KHR_cooperative_matrix",
                                                    "VK_EXT_subgroup_size_control"};

// A chain of feature structs, to ask a device with or to open it with. It needs Vulkan 1.2, and
// ends in the structs of `kMatrixExtensions`.
struct MatrixFeatures {
  MatrixFeatures();
  MatrixFeatures(const MatrixFeatures&) = delete;
  MatrixFeatures& operator=(const MatrixFeatures&) = delete;

  void enable();
  bool are_all_set() const;

  VkPhysicalDeviceVulkan12Features first;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
  // Spelled out, since headers before 1.3.255 lack it.
  struct {
    int32_t sType;
    void* pNext;
    VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
  } matrices;
};

// A property such as "cooperativeMatrix16x16x16" for each size in which a subgroup multiplies
// float16 matrices into float32 sums. The device must have `kMatrixExtensions`.
std::vector<std::string> matrix_properties(const InstanceFunctions& vk, VkInstance instance,
                                           VkPhysicalDevice device);

// Such a shader's pipeline must ask for full subgroups.
bool uses_matrices(const std::vector<uint32_t>& spirv);

}  // namespace vkd
