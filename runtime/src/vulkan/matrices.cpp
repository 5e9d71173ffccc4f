#include "vulkan/matrices.h"

#include "error.h"

namespace vkd {
namespace {

constexpr int32_t kFeaturesType = 1000506000, kPropertiesType = 1000506001;
constexpr int32_t kFloat16 = 0, kFloat32 = 1, kSubgroupScope = 3;

// VkCooperativeMatrixPropertiesKHR
struct Shape {
  int32_t sType = kPropertiesType;
  void* pNext = nullptr;
  uint32_t rows = 0, columns = 0, depth = 0;
  int32_t left = 0, right = 0, sums = 0, result = 0;
  VkBool32 saturates = VK_FALSE;
  int32_t scope = 0;
};

}  // namespace

MatrixFeatures::MatrixFeatures()
    : first(blank<decltype(first)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)),
      subgroups(blank<decltype(subgroups)>(
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT)),
      matrices{kFeaturesType, nullptr, VK_FALSE, VK_FALSE} {
  first.pNext = &subgroups;
  subgroups.pNext = &matrices;
}

// Once the memory model is on, the atomics of all other shaders need its device scope.
void MatrixFeatures::enable() {
  first.shaderFloat16 = first.vulkanMemoryModel = first.vulkanMemoryModelDeviceScope = VK_TRUE;
  subgroups.computeFullSubgroups = matrices.cooperativeMatrix = VK_TRUE;
}

bool MatrixFeatures::are_all_set() const {
  return first.shaderFloat16 && first.vulkanMemoryModel && first.vulkanMemoryModelDeviceScope &&
         subgroups.computeFullSubgroups && matrices.cooperativeMatrix;
}

std::vector<std::string> matrix_properties(const InstanceFunctions& vk, VkInstance instance,
                                           VkPhysicalDevice device) {
  MatrixFeatures wanted;
  auto features = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  features.pNext = &wanted.first;
  vk.GetPhysicalDeviceFeatures2(device, &features);
  const auto list = reinterpret_cast<VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, Shape*)>(
      vk.GetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (!list || !wanted.are_all_set()) return {};

  const auto shapes =
      enumerate<Shape>("list cooperative matrices",
                       [&](uint32_t* count, Shape* items) { return list(device, count, items); });
  std::vector<std::string> names;
  for (const Shape& it : shapes) {
    if (it.left == kFloat16 && it.right == kFloat16 && it.sums == kFloat32 &&
        it.result == kFloat32 && !it.saturates && it.scope == kSubgroupScope) {
      names.push_back(concat("cooperativeMatrix", it.rows, "x", it.columns, "x", it.depth));
    }
  }
  return names;
}

bool uses_matrices(const std::vector<uint32_t>& spirv) {
  constexpr uint32_t kOpCapability = 2 << 16 | 17, kCooperativeMatrix = 6022;
  // Capabilities come first, after a header of five words.
  for (size_t at = 5; at + 1 < spirv.size() && spirv[at] == kOpCapability; at += 2) {
    if (spirv[at + 1] == kCooperativeMatrix) return true;
  }
  return false;
}

}  // namespace vkd
