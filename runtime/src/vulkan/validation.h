// What VKD_VALIDATE=1 asks of the Khronos validation layer.
#pragma once

#include <vector>

#include "vulkan/vulkan_api.h"

namespace vkd {

inline constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";
inline constexpr const char* kLayerSettings = "VK_EXT_layer_settings";

// The structs to create an instance with. They must live until that is done.
class ValidationRequest {
 public:
  ValidationRequest() {
    features_.enabledValidationFeatureCount = 1;
    features_.pEnabledValidationFeatures = &kSynchronization;
  }
  ValidationRequest(const ValidationRequest&) = delete;
  ValidationRequest& operator=(const ValidationRequest&) = delete;

  void add_to(VkInstanceCreateInfo& info, std::vector<const char*>& extensions) const {
    info.pNext = &features_;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
    extensions.push_back(VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME);
  }

  // A layer that has `kLayerSettings` ignores what shaders read and write unless it is told not
  // to, and so would miss a barrier between two dispatches.
  // The extension is not enabled: the layer reads this anyway, and older loaders refuse its name.
  void add_settings() { features_.pNext = &settings_; }

 private:
  static constexpr auto kSynchronization =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  static constexpr VkBool32 kTrue = VK_TRUE;

  VkValidationFeaturesEXT features_ =
      blank<VkValidationFeaturesEXT>(VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT);
  // VkLayerSettingEXT and VkLayerSettingsCreateInfoEXT, spelled out since Debian 12's headers lack
  // them.
  const struct {
    const char* pLayerName = kValidationLayer;
    const char* pSettingName = "syncval_shader_accesses_heuristic";
    int32_t type = 0;  // VK_LAYER_SETTING_TYPE_BOOL32_EXT
    uint32_t valueCount = 1;
    const void* pValues = &kTrue;
  } setting_{};
  const struct {
    int32_t sType;
    const void* pNext;
    uint32_t settingCount;
    const void* pSettings;
  } settings_{1000496000, nullptr, 1, &setting_};
};

}  // namespace vkd
