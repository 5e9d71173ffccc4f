#include "vulkan/selection.h"

#include <algorithm>
#include <cctype>

namespace vkd {
namespace {

int preference(vkd_device_type type) {
  switch (type) {
    case VKD_DEVICE_DISCRETE_GPU:
      return 4;
    case VKD_DEVICE_INTEGRATED_GPU:
      return 3;
    case VKD_DEVICE_VIRTUAL_GPU:
      return 2;
    case VKD_DEVICE_OTHER:
      return 1;
    default:
      return 0;
  }
}

std::string lowercase(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

bool is_named(const DeviceDescription& device, size_t index, const std::string& wanted) {
  if (wanted.empty()) return true;
  // Longer numbers are model numbers, such as 4090.
  if (wanted.size() <= 2 && wanted.find_first_not_of("-0123456789") == std::string::npos) {
    return wanted == std::to_string(index);
  }
  return lowercase(device.name + "\n" + device.driver).find(lowercase(wanted)) != std::string::npos;
}

std::string shown(std::string_view property, int64_t value) {
  if (property == "apiVersion") return concat(value >> 22, ".", value >> 12 & 1023);
  if (property == "spirvVersion") return concat(value >> 16, ".", value >> 8 & 255);
  return concat(value);
}

std::string unmet(std::string_view name, int64_t low, int64_t high,
                  const DeviceDescription& device) {
  const auto found = device.properties.find(name);
  if (found == device.properties.end()) return concat(name, " is unknown to this runtime");
  const int64_t value = found->second;
  if (value >= low && value <= high) return {};
  return concat(name, " is ", shown(name, value), value < low ? ", below " : ", above ",
                shown(name, value < low ? low : high));
}

// Neighbouring conditions on one property are alternatives.
std::string unmet(const Tables<schema::Condition>& conditions, const DeviceDescription& device) {
  std::string_view property;
  std::string reason;
  for (const schema::Condition* each : conditions) {
    const std::string_view name = text(each->property());
    const bool is_alternative = !property.empty() && name == property;
    if (!is_alternative && !reason.empty()) break;
    if (!is_alternative || !reason.empty()) reason = unmet(name, each->low(), each->high(), device);
    property = name;
  }
  return reason;
}

// Format version 1 does not state its shaders' version. Those that use either of these features
// are SPIR-V 1.5, which needs Vulkan 1.2.
bool implies_spirv_1_5(const Tables<schema::Condition>& needs) {
  bool implies = false;
  for (const schema::Condition* each : needs) {
    const std::string_view name = text(each->property());
    if (name == "spirvVersion") return false;
    implies |= each->low() > 0 &&
               (name == "shaderSignedZeroInfNanPreserveFloat32" || name == "bufferDeviceAddress");
  }
  return implies;
}

}  // namespace

std::string obstacle(const schema::Variant& variant, const DeviceDescription& device) {
  const std::string reason = unmet(*variant.needs(), device);
  if (!reason.empty() || !implies_spirv_1_5(*variant.needs())) return reason;
  return unmet("spirvVersion", 0x10500, INT64_MAX, device);
}

size_t choose_device(const std::vector<DeviceDescription>& devices, const std::string& wanted) {
  size_t best = devices.size();
  std::string known;
  for (size_t i = 0; i < devices.size(); ++i) {
    list_item(known, concat(i, ": ", devices[i].name));
    if (!is_named(devices[i], i, wanted)) continue;
    if (best == devices.size() || preference(devices[i].type) > preference(devices[best].type)) {
      best = i;
    }
  }
  if (best == devices.size()) {
    fail(VKD_NO_DEVICE, "no Vulkan device matches '", wanted, "'; the devices are ", known);
  }
  return best;
}

std::vector<const schema::Variant*> fitting_variants(const Tables<schema::Variant>& variants,
                                                     const DeviceDescription& device,
                                                     const std::string& wanted) {
  kTargets.enforce(variants.size());
  std::vector<const schema::Variant*> suited, others;
  std::string known, refusals;
  for (const schema::Variant* variant : variants) {
    const std::string_view name = text(variant->target());
    list_item(known, name);
    if (!wanted.empty() && name != wanted) continue;
    if (const std::string reason = obstacle(*variant, device); !reason.empty()) {
      list_item(refusals, concat("target '", name, "' (", reason, ")"));
    } else {
      (unmet(*variant->suits(), device).empty() ? suited : others).push_back(variant);
    }
  }
  suited.insert(suited.end(), others.rbegin(), others.rend());
  if (!suited.empty()) return suited;
  if (refusals.empty()) {
    fail(VKD_UNSUPPORTED, "the program has no target '", wanted, "'; it has ", known);
  }
  fail(VKD_UNSUPPORTED, device.name, " cannot run ", refusals);
}

}  // namespace vkd
