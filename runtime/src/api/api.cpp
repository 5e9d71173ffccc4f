// The C API: argument checks, struct versions, and exceptions turned into statuses.
#include <algorithm>

#include "api/arguments.h"
#include "api/guarded.h"
#include "api/module.h"
#include "api/survey.h"

namespace vkd {
namespace {

const schema::Method& method_of(vkd_module* module, size_t index) {
  return numbered(*given(module, "module").program.methods(), index, "method");
}

void describe(vkd_module* module, size_t method, size_t position, vkd_port_info* theirs) {
  const Placement& placement = module->executor->boundary(method).placement;
  const schema::Port& port = placement.port(position);
  vkd_port_info info{};
  info.name = port.name()->c_str();
  info.dtype = static_cast<int32_t>(port.dtype());
  info.rank = port.shape()->size();
  std::copy(port.min_shape()->begin(), port.min_shape()->end(), info.min_shape);
  std::copy(port.max_shape()->begin(), port.max_shape()->end(), info.max_shape);
  std::copy(port.dim_order()->begin(), port.dim_order()->end(), info.dim_order);
  info.key = port.key() ? port.key()->c_str() : "";
  info.in_place_usage = placement.in_place_usages[position];
  if (const Span& slot = placement.slots[position]; slot.buffer) {
    info.memory = slot.buffer->mapped + slot.offset;
  }
  write_struct(info, theirs, "info");
}

// The result may point to `lent`.
vkd_load_options read_options(const vkd_load_options* options, vkd_vulkan_device& lent) {
  vkd_load_options ours = options ? read_struct(options, "options") : vkd_load_options{};
  if (ours.vulkan_device) {
    lent = read_struct(ours.vulkan_device, "vulkan_device");
    ours.vulkan_device = &lent;
  }
  return ours;
}

template <typename... Source>
void load(const vkd_load_options* options, vkd_module** module, Source... source) {
  given(module, "module");
  vkd_vulkan_device lent{};
  const vkd_load_options ours = read_options(options, lent);
  File file(source...);
  *module = new vkd_module(file, ours);
}

template <typename Work>
void perform(vkd_module* module, const vkd_call* theirs, Work work) {
  const vkd_call call = read_struct(theirs, "call");
  given(module, "module").use_device([&] {
    verify_semaphores(call, *module->chosen.device);
    work(*module->runs, call);
  });
}

}  // namespace
}  // namespace vkd

using namespace vkd;

const char* vkd_last_error(void) { return last_error; }

const char* vkd_version(void) { return VKD_VERSION; }

const char* vkd_status_text(int32_t status) {
  static constexpr const char* kTexts[] = {"success",
                                           "invalid argument",
                                           "input or output error",
                                           "invalid program",
                                           "no device",
                                           "unsupported",
                                           "invalid input",
                                           "out of memory",
                                           "device error",
                                           "a host operator failed",
                                           "internal error",
                                           "cancelled"};
  static_assert(std::size(kTexts) == VKD_CANCELLED + 1);
  return status >= 0 && status <= VKD_CANCELLED ? kTexts[status] : "unknown status";
}

const char* vkd_dtype_name(int32_t dtype) { return dtype_info(dtype).name; }

size_t vkd_dtype_size(int32_t dtype) { return dtype_info(dtype).nbytes; }

vkd_status vkd_list_devices(void (*visit)(void*, const vkd_device_info*), void* user) {
  return guarded([&] {
    given(visit, "visit");
    const Instance instance;
    for (size_t i = 0; i < instance.devices.size(); ++i) {
      const vkd_device_info info = info_of(instance, i);
      visit(user, &info);
    }
  });
}

vkd_status vkd_load_file(const char* path, const vkd_load_options* options, vkd_module** module) {
  if (module) *module = nullptr;
  return guarded([&] { load(options, module, &given(path, "path")); });
}

vkd_status vkd_load_memory(const void* data, size_t nbytes, const vkd_load_options* options,
                           vkd_module** module) {
  if (module) *module = nullptr;
  return guarded([&] {
    if (!data && nbytes != 0) fail(VKD_INVALID_ARGUMENT, "data is NULL");
    load(options, module, data, nbytes);
  });
}

vkd_status vkd_load_descriptor(int descriptor, uint64_t offset, uint64_t nbytes,
                               const vkd_load_options* options, vkd_module** module) {
  if (module) *module = nullptr;
  return guarded([&] { load(options, module, descriptor, offset, nbytes); });
}

vkd_status vkd_survey_file(const char* path, const vkd_load_options* options,
                           void (*visit)(void*, const vkd_survey*), void* user) {
  return guarded([&] {
    given(visit, "visit");
    vkd_vulkan_device lent{};
    const vkd_load_options ours = read_options(options, lent);
    File file(&given(path, "path"));
    survey(file, ours, [&](const vkd_survey& result) { visit(user, &result); });
  });
}

void vkd_destroy(vkd_module* module) {
  if (!was_forked()) delete module;
}

vkd_status vkd_get_module_info(vkd_module* module, vkd_module_info* theirs) {
  return guarded([&] {
    const std::lock_guard<Turn> lock(given(module, "module").turn);
    vkd_module_info info{};
    info.device = &module->device_info;
    const Kernels& kernels = *module->chosen.kernels;
    const Counters& counters = kernels.device.counters;
    info.target = kernels.targets().empty() ? "none" : kernels.targets()[0].c_str();
    info.method_count = module->program.methods()->size();
    info.pipelines = kernels.pipeline_count();
    info.constant_bytes = kernels.constant_bytes();
    info.memory_bytes = module->executor->memory_bytes();
    info.allocations = counters.allocations;
    info.recordings = counters.recordings;
    info.dispatches = counters.dispatches;
    info.submissions = counters.submissions;
    info.copied_bytes = counters.copied_bytes;
    info.tuned_kernels = kernels.substitute_count();
    info.self_check = module->chosen.verdict;
    write_struct(info, theirs, "info");
  });
}

vkd_status vkd_get_method_info(vkd_module* module, size_t index, vkd_method_info* theirs) {
  return guarded([&] {
    const schema::Method& method = method_of(module, index);
    vkd_method_info info{};
    info.name = method.name()->c_str();
    info.signature = method.signature()->c_str();
    info.input_count = method.inputs()->ports()->size();
    info.output_count = method.outputs()->size();
    write_struct(info, theirs, "info");
  });
}

vkd_status vkd_get_input_info(vkd_module* module, size_t method, size_t index,
                              vkd_port_info* info) {
  return guarded([&] {
    numbered(*method_of(module, method).inputs()->ports(), index, "input");
    describe(module, method, index, info);
  });
}

vkd_status vkd_get_output_info(vkd_module* module, size_t method, size_t index,
                               vkd_port_info* info) {
  return guarded([&] {
    const schema::Method& its = method_of(module, method);
    numbered(*its.outputs(), index, "output");
    describe(module, method, its.inputs()->ports()->size() + index, info);
  });
}

vkd_status vkd_find_method(vkd_module* module, const char* name, size_t* method) {
  return guarded([&] {
    const auto& methods = *given(module, "module").program.methods();
    std::string known;
    for (uint32_t i = 0; i < methods.size(); ++i) {
      if (text(methods[i]->name()) == &given(name, "name")) {
        given(method, "method") = i;
        return;
      }
      list_item(known, text(methods[i]->name()));
    }
    fail(VKD_INVALID_ARGUMENT, "the program has no method '", &given(name, "name"), "'; it has ",
         known);
  });
}

vkd_status vkd_get_attachment(vkd_module* module, const char* name, const void** data,
                              size_t* nbytes) {
  return guarded([&] {
    const auto& all = given(module, "module").attachments;
    const auto found = all.find(&given(name, "name"));
    given(data, "data") = found == all.end() ? nullptr : found->second.data();
    given(nbytes, "nbytes") = found == all.end() ? 0 : found->second.size();
  });
}

vkd_status vkd_get_device_property(vkd_module* module, const char* name, int64_t* value) {
  return guarded([&] {
    const auto& properties = given(module, "module").chosen.device->description.properties;
    const auto found = properties.find(std::string_view(&given(name, "name")));
    if (found == properties.end()) fail(VKD_INVALID_ARGUMENT, "there is no property '", name, "'");
    given(value, "value") = found->second;
  });
}

vkd_status vkd_run(vkd_module* module, const vkd_call* call) {
  return guarded([&] { perform(module, call, std::mem_fn(&Runs::run)); });
}

vkd_status vkd_submit(vkd_module* module, const vkd_call* call) {
  return guarded([&] { perform(module, call, std::mem_fn(&Runs::submit)); });
}

vkd_status vkd_poll(vkd_module* module, int* is_done) {
  return guarded([&] {
    given(is_done, "is_done") = 0;
    given(module, "module").use_device([&] { *is_done = module->runs->poll(); });
  });
}

vkd_status vkd_wait(vkd_module* module) {
  return guarded([&] { given(module, "module").use_device([&] { module->runs->wait(); }); });
}

vkd_status vkd_reset(vkd_module* module) {
  return guarded([&] { given(module, "module").use_device([&] { module->runs->reset(); }); });
}

vkd_status vkd_seed(vkd_module* module, uint64_t seed) {
  return guarded([&] { given(module, "module").use_device([&] { module->runs->seed(seed); }); });
}
