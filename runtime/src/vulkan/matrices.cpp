#include "vulkan/matrices.h"

#include "error.h"

namespace vkd {
namespace {

constexpr int32_t kPropertiesType = 1000506001;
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

std::vector<std::string> matrix_properties(const InstanceFunctions& vk, VkInstance instance,
                                           VkPhysicalDevice device) {
  const auto list = reinterpret_cast<VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, Shape*)>(
      vk.GetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (!list) return {};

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
