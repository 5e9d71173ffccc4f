#include "api/survey.h"

#include <algorithm>

#include "api/module.h"
#include "api/sized.h"

namespace vkd {
namespace {

struct TargetFits {
  std::vector<std::string> names, obstacles;  // side by side; an obstacle is empty if none
  std::string chosen;
};

TargetFits fit_targets(const schema::Program& program, File& file,
                       const DeviceDescription& device) {
  TargetFits fits;
  for (const schema::Partition* partition : *program.partitions()) {
    const std::vector<uint8_t> bytes = file.read_table(partition->blob());
    const Tables<schema::Variant>& variants = *verified_root<schema::Delegate>(bytes).variants();
    bool has_fit = false;
    for (const schema::Variant* variant : variants) {
      const auto at = static_cast<size_t>(
          std::find(fits.names.begin(), fits.names.end(), text(variant->target())) -
          fits.names.begin());
      if (at == fits.names.size()) {
        fits.names.push_back(variant->target()->str());
        fits.obstacles.emplace_back();
      }
      if (fits.obstacles[at].empty()) fits.obstacles[at] = obstacle(*variant, device);
      has_fit |= fits.obstacles[at].empty();
    }
    if (has_fit && fits.chosen.empty())
      fits.chosen = fitting_variants(variants, device, "")[0]->target()->str();
  }
  return fits;
}

const char* or_null(const std::string& words) { return words.empty() ? nullptr : words.c_str(); }

}  // namespace

void survey(File& file, const vkd_load_options& options,
            const std::function<void(const vkd_survey&)>& visit) {
  const std::vector<uint8_t> bytes = file.take_program();
  const schema::Program& program = *schema::GetProgram(bytes.data());
  Scalars scalars(*program.scalars(), program.variable_count());
  require_runnable(program, scalars, options);
  std::shared_ptr<Instance> instance;
  const size_t index = find_device(options, instance);
  const DeviceDescription& device = instance->descriptions[index];
  const TargetFits fits = fit_targets(program, file, device);
  file.check_unread_blobs();

  const auto offered =
      enumerate<VkExtensionProperties>("list extensions", [&](uint32_t* count, auto items) {
        return instance->vk.EnumerateDeviceExtensionProperties(instance->devices[index].handle,
                                                               nullptr, count, items);
      });
  std::vector<const char*> extensions, properties, targets, obstacles;
  std::vector<int64_t> values;
  for (const VkExtensionProperties& extension : offered)
    extensions.push_back(extension.extensionName);
  for (const auto& [name, value] : device.properties) {
    properties.push_back(name.c_str());
    values.push_back(value);
  }
  for (const std::string& name : fits.names) targets.push_back(name.c_str());
  for (const std::string& obstacle : fits.obstacles) obstacles.push_back(or_null(obstacle));

  VkPhysicalDeviceProperties basic;
  instance->vk.GetPhysicalDeviceProperties(instance->devices[index].handle, &basic);

  const vkd_device_info info = info_of(*instance, index);
  auto result = sized<vkd_survey>();
  result.device = &info;
  result.device_id = basic.deviceID;
  result.property_count = properties.size();
  result.property_names = properties.data();
  result.property_values = values.data();
  result.extension_count = extensions.size();
  result.extensions = extensions.data();
  result.target_count = targets.size();
  result.targets = targets.data();
  result.obstacles = obstacles.data();
  result.default_target = or_null(fits.chosen);
  visit(result);
}

}  // namespace vkd
