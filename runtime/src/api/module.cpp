#include "api/module.h"

#include <atomic>
#include <charconv>
#include <set>

#include "choose/tuner.h"
#include "format/verify.h"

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

bool checks_itself(const vkd_load_options& options, const DeviceDescription& device) {
  if (options.self_check < VKD_DEFAULT || options.self_check > VKD_ON) {
    fail(VKD_INVALID_ARGUMENT, "self_check is ", options.self_check, ", which is no vkd_switch");
  }
  if (options.self_check != VKD_DEFAULT) return options.self_check == VKD_ON;
  const std::string setting = environment("VKD_SELF_CHECK");
  if (setting.empty()) return device.type != VKD_DEVICE_SOFTWARE;
  if (setting != "0" && setting != "1") {
    fail(VKD_INVALID_ARGUMENT, "VKD_SELF_CHECK is '", setting, "', expected 0 or 1");
  }
  return setting == "1";
}

double max_submission_ms(const vkd_load_options& options) {
  if (options.max_submission_ms >= 0) return options.max_submission_ms;
  fail(VKD_INVALID_ARGUMENT, "max_submission_ms is ", options.max_submission_ms,
       ", expected 0 or more");
}

Log log_of(const vkd_load_options& options) {
  if (!options.log) return {};
  return [log = options.log, user = options.user](vkd_log_level level, const std::string& message) {
    log(user, level, message.c_str());
  };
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

void warn_once_about_software(const Device& device) {
  static std::atomic<bool> warned{false};
  if (device.description.type != VKD_DEVICE_SOFTWARE || warned.exchange(true)) return;
  device.warn(concat("no GPU was found, so the software driver ", device.description.name,
                     " is used; set VKD_DEVICE to ask for it by name", aside(*device.instance())));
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

size_t find_device(const vkd_load_options& options, std::shared_ptr<Instance>& instance) {
  const vkd_vulkan_device* const lent = options.vulkan_device;
  instance = std::make_shared<Instance>(
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(options.get_instance_proc_addr),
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
      scalars(*program.scalars(), program.variable_count()),
      listener(vkd::log_of(options)) {
  using namespace vkd;
  require_runnable(program, scalars, options);
  DeviceSettings settings{cache_folder(options.cache_dir), timeout_ms(options),
                          max_submission_ms(options), listener.log, options.precompile != 0};
  std::shared_ptr<Instance> instance;
  const size_t index = find_device(options, instance);
  chosen.device.emplace(std::move(instance), index, std::move(settings));
  try {
    load(file, options);
  } catch (const DeviceLost&) {
    if (chosen.device) chosen.device->retire();
    throw;
  }
  device_info = info_of(*chosen.device->instance(), index);
  if (wanted_device(options).empty()) warn_once_about_software(*chosen.device);
}

void vkd_module::load(vkd::File& file, const vkd_load_options& options) {
  using namespace vkd;
  constexpr uint64_t kTuningMs = 60'000;
  Progress progress(options.on_progress, options.user);
  progress.reach(0.0);
  const bool checks = checks_itself(options, chosen.device->description) || options.tune;
  Chooser chooser(program, file, chosen, progress,
                  option_or_environment(options.target, "VKD_TARGET"), checks);
  if (options.tune) progress.limit_to(0.2);
  chooser.settle();
  if (options.tune) {
    progress.limit_to(0.99);
    const uint64_t budget = options.tune_budget_ms ? options.tune_budget_ms : kTuningMs;
    tune(chooser, static_cast<double>(budget) / 1000);
  }
  if (const auto* attached = program.attachments()) {
    uint64_t nbytes = 0;
    for (const schema::Attachment* each : *attached) {
      kAttachedBytes.enforce(nbytes += file.blob_size(each->blob()));
      attachments[text(each->name())] = file.read_blob(each->blob());
    }
  }
  file.release_packs();
  Stream& stream = chosen.kernels->stream;
  executor.emplace(program, scalars, *chosen.kernels, file, [options](const vkd_host_call& call) {
    return options.run_host_operator(options.user, &call);
  });
  stream.forget_caller();
  runs.emplace(program, *executor, stream);
  file.check_unread_blobs();
  progress.finish();
}
