#include "vulkan/features.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace vkd {

// clang-format off
#define VKD_FLAG(Struct, TYPE, name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE, \
  (offsetof(VkPhysicalDevice##Struct, name) - sizeof(VkBaseOutStructure)) / sizeof(VkBool32)
#define VKD_FEATURE(name, minor, extension, Struct, TYPE, only_for_matrices) \
  {#name, VK_API_VERSION_1_##minor, extension, VKD_FLAG(Struct##Features, TYPE##_FEATURES, name), \
   VKD_FLAG(Vulkan1##minor##Features, VULKAN_1_##minor##_FEATURES, name), only_for_matrices}

const std::array<Feature, 8> kFeatures = {{
  {"shaderFloatControls", VK_API_VERSION_1_2, "VK_KHR_shader_float_controls", 0, 0, 0, 0, false},
  VKD_FEATURE(bufferDeviceAddress, 2, "VK_KHR_buffer_device_address",
              BufferDeviceAddress, BUFFER_DEVICE_ADDRESS, false),
  VKD_FEATURE(shaderFloat16, 2, "VK_KHR_shader_float16_int8",
              ShaderFloat16Int8, SHADER_FLOAT16_INT8, false),
  VKD_FEATURE(shaderIntegerDotProduct, 3, "VK_KHR_shader_integer_dot_product",
              ShaderIntegerDotProduct, SHADER_INTEGER_DOT_PRODUCT, false),
  VKD_FEATURE(vulkanMemoryModel, 2, "VK_KHR_vulkan_memory_model",
              VulkanMemoryModel, VULKAN_MEMORY_MODEL, true),
  // Once the memory model is on, the atomics of all other shaders need this.
  VKD_FEATURE(vulkanMemoryModelDeviceScope, 2, "VK_KHR_vulkan_memory_model",
              VulkanMemoryModel, VULKAN_MEMORY_MODEL, true),
  VKD_FEATURE(computeFullSubgroups, 3, "VK_EXT_subgroup_size_control",
              SubgroupSizeControl, SUBGROUP_SIZE_CONTROL, true),
  // By number, since headers before 1.3.255 lack it.
  {"cooperativeMatrix", UINT32_MAX, "VK_KHR_cooperative_matrix", 1000506000, 0, 0, 0, true},
}};
#undef VKD_FEATURE
#undef VKD_FLAG
// clang-format on

namespace {

bool flag_in(const void* chain, int32_t type, size_t flag) {
  while (chain && type != 0) {
    // Copied, since the application's headers may know types that ours do not.
    struct {
      int32_t type;
      const void* next;
    } head;
    std::memcpy(&head, chain, sizeof head);
    if (head.type == type) {
      VkBool32 value;
      const char* const flags = static_cast<const char*>(chain) + sizeof head;
      std::memcpy(&value, flags + flag * sizeof value, sizeof value);
      return value;
    }
    chain = head.next;
  }
  return false;
}

// Those whose structs may be used at all.
Features known_features(uint32_t version, const Extensions& extensions) {
  Features known;
  for (const Feature& each : kFeatures) {
    if (version >= each.core || extensions.count(each.extension)) known.insert(each.name);
  }
  return known;
}

Features set_in(const void* chain, Features features) {
  for (const Feature& each : kFeatures) {
    if (each.type != 0 && !is_set(chain, each.name)) features.erase(each.name);
  }
  return features;
}

}  // namespace

bool is_set(const void* chain, std::string_view name) {
  return std::any_of(kFeatures.begin(), kFeatures.end(), [&](const Feature& each) {
    return each.name == name && (flag_in(chain, each.type, each.flag) ||
                                 flag_in(chain, each.summary_type, each.summary_flag));
  });
}

Features offered_features(const InstanceFunctions& vk, VkPhysicalDevice device, uint32_t version,
                          const Extensions& offered) {
  const Features known = known_features(version, offered);
  FeatureChain chain(known, VK_FALSE);
  auto query = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  query.pNext = chain.first();
  vk.GetPhysicalDeviceFeatures2(device, &query);
  return set_in(chain.first(), known);
}

Features enabled_features(const VkDeviceCreateInfo& info, uint32_t version) {
  const char* const* const names = info.ppEnabledExtensionNames;
  return set_in(info.pNext, known_features(version, {names, names + info.enabledExtensionCount}));
}

std::vector<const char*> extensions_for(const Features& features, uint32_t version) {
  Extensions seen;
  std::vector<const char*> names;
  for (const Feature& each : kFeatures) {
    if (features.count(each.name) && version < each.core && seen.insert(each.extension).second) {
      names.push_back(each.extension);
    }
  }
  return names;
}

bool has_all_for_matrices(const Features& features) {
  return features.count("shaderFloat16") &&
         std::all_of(kFeatures.begin(), kFeatures.end(), [&](const Feature& each) {
           return !each.only_for_matrices || features.count(each.name);
         });
}

void drop_those_for_matrices(Features& features) {
  for (const Feature& each : kFeatures) {
    if (each.only_for_matrices) features.erase(each.name);
  }
}

FeatureChain::FeatureChain(const Features& features, VkBool32 value) {
  for (const Feature& each : kFeatures) {
    if (each.type == 0 || !features.count(each.name)) continue;
    // The features of one struct are neighbours in the table.
    if (links_.empty() || links_.back().type != each.type) links_.push_back({each.type, {}, {}});
    links_.back().flags[each.flag] = value;
  }
  for (size_t i = 1; i < links_.size(); ++i) links_[i - 1].next = &links_[i];
}

}  // namespace vkd
