#include "api/module.h"

#include <atomic>
#include <charconv>
#include <set>

#include "format/verify.h"
#include "vulkan/pipeline_cache.h"

namespace vkd {
namespace {

std::string option_or_environment(const char* option, const char* variable) {
  return option ? option : environment(variable);
}

std::string wanted_device(const vkd_load_options& options) {
  return options.vulkan_device ? "0" : option_or_environment(options.device, "VKD_DEVICE");
}

uint64_t timeout_ms(const vkd_load_options& options) {
  const std::string setting = environment("VKD_TIMEOUT_MS");
  if (options.timeout_ms != 0 || setting.empty()) return options.timeout_ms;
  uint64_t value = 0;
  const char* const end = setting.data() + setting.size();
  if (std::from_chars(setting.data(), end, value).ptr != end || value == 0) {
    fail(VKD_INVALID_ARGUMENT, "VKD_TIMEOUT_MS is '", setting,
         "', expected a whole number above 0");
  }
  return value;
}

void refuse_host_operators(const schema::Program& program) {
  std::set<std::string_view> names;
  for (const schema::Block* block : *program.blocks()) {
    for (const schema::Instruction* instruction : *block->instructions()) {
      if (const auto* host = instruction->action_as_HostCall()) names.insert(text(host->name()));
    }
  }
  if (names.empty()) return;
  std::string list;
  for (const std::string_view name : names) list_item(list, name);
  fail(VKD_UNSUPPORTED,
       "the program leaves operators on the host, which need Python with PyTorch: ", list);
}

void refuse_other_backends(const schema::Program& program) {
  for (const schema::Partition* partition : *program.partitions()) {
    if (text(partition->backend()) == "vulkan") continue;
    fail(VKD_UNSUPPORTED, "the program needs the backend '", text(partition->backend()), "'");
  }
}

std::string aside(const Instance& instance) {
  return instance.too_old.empty() ? "" : concat(" (", instance.too_old, ")");
}

void warn_once_about_software(const DeviceDescription& device, const Instance& instance) {
  static std::atomic<bool> warned{false};
  if (device.type != VKD_DEVICE_SOFTWARE || warned.exchange(true)) return;
  instance.log(VKD_LOG_WARNING,
               concat("no GPU was found, so the software driver ", device.name,
                      " is used; set VKD_DEVICE to ask for it by name", aside(instance)));
}

}  // namespace

vkd_device_info info_of(const Instance& instance, size_t index) {
  const DeviceDescription& device = instance.descriptions[index];
  return {sizeof(vkd_device_info), static_cast<uint32_t>(index), device.type, device.name.c_str(),
          device.driver.c_str()};
}

void require_runnable(const schema::Program& program, Scalars& scalars,
                      const vkd_load_options& options) {
  verify_program(program, scalars);
  refuse_other_backends(program);
  if (!options.run_host_operator) refuse_host_operators(program);
}

size_t find_device(const vkd_load_options& options, std::optional<Instance>& instance) {
  const Log log = [options](vkd_log_level level, const std::string& message) {
    if (options.log) options.log(options.user, level, message.c_str());
  };
  const vkd_vulkan_device* const lent = options.vulkan_device;
  instance.emplace(log, reinterpret_cast<PFN_vkGetInstanceProcAddr>(options.get_instance_proc_addr),
                   lent ? std::optional(*lent) : std::nullopt);
  try {
    return choose_device(instance->descriptions, wanted_device(options));
  } catch (const Error& error) {
    fail(error.status, error.what(), aside(*instance));
  }
}

}  // namespace vkd

vkd_module::vkd_module(vkd::File& file, const vkd_load_options& options)
    : bytes(file.take_program()),
      program(*vkd::schema::GetProgram(bytes.data())),
      scalars(*program.scalars(), program.variable_count()) {
  using namespace vkd;
  require_runnable(program, scalars, options);
  const size_t index = find_device(options, instance);
  device_info = info_of(*instance, index);
  device.emplace(*instance, index, cache_folder(options.cache_dir), timeout_ms(options));
  executor.emplace(program, scalars, *device, file,
                   option_or_environment(options.target, "VKD_TARGET"),
                   [options](const vkd_host_call& call) {
                     return options.run_host_operator(options.user, &call);
                   });
  file.check_unread_blobs();
  if (wanted_device(options).empty()) warn_once_about_software(device->description, *instance);
}
