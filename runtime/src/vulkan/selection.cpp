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

}  // namespace

std::string unmet(const Tables<schema::Condition>& conditions, const DeviceDescription& device) {
  for (const schema::Condition* condition : conditions) {
    const std::string_view name = text(condition->property());
    const auto found = device.properties.find(name);
    if (found == device.properties.end()) return concat(name, " is unknown to this runtime");
    const int64_t value = found->second;
    if (value < condition->low()) return concat(name, " is ", value, ", below ", condition->low());
    if (value > condition->high()) {
      return concat(name, " is ", value, ", above ", condition->high());
    }
  }
  return {};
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

const schema::Variant& choose_variant(const Tables<schema::Variant>& variants,
                                      const DeviceDescription& device, const std::string& wanted) {
  const schema::Variant* fallback = nullptr;
  std::string known, refusals;
  for (const schema::Variant* variant : variants) {
    const std::string_view name = text(variant->target());
    list_item(known, name);
    if (!wanted.empty() && name != wanted) continue;
    if (const std::string reason = unmet(*variant->needs(), device); !reason.empty()) {
      list_item(refusals, concat("target '", name, "' (", reason, ")"));
    } else if (unmet(*variant->suits(), device).empty()) {
      return *variant;
    } else {
      fallback = variant;
    }
  }
  if (fallback) return *fallback;
  if (refusals.empty()) {
    fail(VKD_UNSUPPORTED, "the program has no target '", wanted, "'; it has ", known);
  }
  fail(VKD_UNSUPPORTED, device.name, " cannot run ", refusals);
}

}  // namespace vkd
