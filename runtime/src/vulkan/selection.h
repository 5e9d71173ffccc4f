// Which device and which target: plain functions of descriptions, with no Vulkan in them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "format/schema.h"

namespace vkd {

struct DeviceDescription {
  std::string name;
  std::string driver;
  vkd_device_type type = VKD_DEVICE_OTHER;
  // What a target's conditions can ask about, by Vulkan's names. Features are 0 or 1.
  std::map<std::string, int64_t, std::less<>> properties;
  std::string driver_identity;  // bytes that differ wherever compiled pipelines may
};

// Why the device cannot run the variant, in words; empty if it can.
std::string obstacle(const schema::Variant& variant, const DeviceDescription& device);

// `wanted` is an index, part of a name or of a driver's name, or empty for the best device.
size_t choose_device(const std::vector<DeviceDescription>& devices, const std::string& wanted);

// The variants that fit the device, or the one whose target is `wanted` if that is not empty. Those
// that suit it come first, and then the others from the last. Throws if there is none.
std::vector<const schema::Variant*> fitting_variants(const Tables<schema::Variant>& variants,
                                                     const DeviceDescription& device,
                                                     const std::string& wanted);

}  // namespace vkd
