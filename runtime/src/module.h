// A loaded program: the verified file, the device that it chose, and its executor.
#pragma once

#include <mutex>
#include <optional>

#include "executor.h"

struct vkd_module {
  vkd_module(vkd::File& file, const vkd_load_options& options);

  const std::vector<uint8_t> bytes;
  const vkd::schema::Program& program;
  vkd::Scalars scalars;
  // Made once the program is known to be sound, and destroyed in reverse.
  std::optional<vkd::Instance> instance;
  std::optional<vkd::Device> device;
  std::optional<vkd::Executor> executor;
  vkd_device_info device_info{};
  std::mutex turn;
};

namespace vkd {

vkd_device_info info_of(const Instance& instance, size_t index);

}  // namespace vkd
