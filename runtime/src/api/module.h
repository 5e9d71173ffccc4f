// A loaded program: the verified file, the device that it chose, and its executor.
#pragma once

#include <optional>

#include "api/runs.h"
#include "api/turn.h"
#include "choose/chooser.h"
#include "vulkan/listener.h"

struct vkd_module {
  // `options.vulkan_device`, if it is set, has all the fields of this version.
  vkd_module(vkd::File& file, const vkd_load_options& options);

  // Takes the module's turn to do work on the device. Once the device has failed, all work does.
  template <typename Work>
  void use_device(Work work) {
    const std::lock_guard<vkd::Turn> lock(turn);
    std::optional<vkd::Device>& device = chosen.device;
    if (has_failed || !device->handle) {
      vkd::fail(VKD_DEVICE_ERROR, "the device failed earlier; load the module again");
    }
    try {
      work();
    } catch (const vkd::Error& error) {
      if (error.status != VKD_DEVICE_ERROR && device->handle) throw;
      has_failed = true;
      device->retire();
      vkd::fail(VKD_DEVICE_ERROR, error.what(), "; load the module again");
    }
  }

  const std::vector<uint8_t> bytes;
  const vkd::schema::Program& program;
  vkd::Scalars scalars;
  const vkd::Listener listener;
  // Made once the program is known to be sound, and destroyed in reverse.
  vkd::Chosen chosen;
  std::optional<vkd::Executor> executor;
  std::optional<vkd::Runs> runs;
  std::map<std::string_view, std::vector<uint8_t>> attachments;
  vkd_device_info device_info{};
  vkd::Turn turn;
  bool has_failed = false;

 private:
  void load(vkd::File& file, const vkd_load_options& options);
};

namespace vkd {

vkd_device_info info_of(const Instance& instance, size_t index);

// Throws if the program is damaged, or needs what the options do not offer.
void require_runnable(const schema::Program& program, Scalars& scalars,
                      const vkd_load_options& options);

// Makes the instance that the options describe, and gives the index of the device that they ask
// for.
size_t find_device(const vkd_load_options& options, std::shared_ptr<Instance>& instance);

}  // namespace vkd
