// The optional features that shaders use, whether a device has them in its core or as extensions.
#pragma once

#include <array>
#include <set>
#include <string_view>

#include "vulkan/vulkan_api.h"

namespace vkd {

struct Feature {
  const char* name;  // Vulkan's, and that of the property which targets can ask for
  uint32_t core;     // the version from which it needs no extension
  const char* extension;
  // The type of the extension's struct, and the place among its flags. Without a type, the
  // extension is the feature.
  int32_t type;
  size_t flag;
  // The same in the struct that sums up the core version, which an application may use instead.
  int32_t summary_type;
  size_t summary_flag;
  bool only_for_matrices;
};

extern const std::array<Feature, 8> kFeatures;

// Names from that table.
using Features = std::set<std::string_view>;
using Extensions = std::set<std::string_view>;

// In each of these, `version` is the lower of the device's and the instance's.
Features offered_features(const InstanceFunctions& vk, VkPhysicalDevice device, uint32_t version,
                          const Extensions& offered);
Features enabled_features(const VkDeviceCreateInfo& info, uint32_t version);
std::vector<const char*> extensions_for(const Features& features, uint32_t version);

bool has_all_for_matrices(const Features& features);
void drop_those_for_matrices(Features& features);

// Whether the flag is set in a chain of structs, whatever the version and the extensions are.
bool is_set(const void* chain, std::string_view name);

// The structs of some features, to ask a device with or to open it with.
class FeatureChain {
 public:
  FeatureChain(const Features& features, VkBool32 value);
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;

  void* first() { return links_.empty() ? nullptr : links_.data(); }

 private:
  // Stands for any struct of the table, so headers that lack one of them will do.
  struct Link {
    int32_t type;
    Link* next;
    VkBool32 flags[4];
  };

  std::vector<Link> links_;
};

}  // namespace vkd
