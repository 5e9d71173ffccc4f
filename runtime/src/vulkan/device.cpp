#include "vulkan/device.h"

#include <algorithm>

namespace vkd {
namespace {

std::chrono::milliseconds time_limit(vkd_device_type type, uint64_t timeout_ms) {
  // Thirty years, which stands for no limit and still fits a clock's nanoseconds.
  constexpr uint64_t kEndless = 1'000'000'000'000, kMinute = 60'000;
  if (timeout_ms == 0) timeout_ms = type == VKD_DEVICE_SOFTWARE ? kEndless : kMinute;
  return std::chrono::milliseconds(std::min(timeout_ms, kEndless));
}

}  // namespace

Device::Device(std::shared_ptr<Instance> found_by, size_t index, DeviceSettings chosen)
    : connection_(Connection::to(std::move(found_by), index, was_open_)),
      settings(std::move(chosen)),
      description(instance()->descriptions[index]),
      physical(instance()->devices[index]),
      vk(connection_->vk),
      has_addresses(property("bufferDeviceAddress") != 0),
      timeout(time_limit(description.type, settings.timeout_ms)),
      handle(connection_->handle) {
  instance()->vk.GetPhysicalDeviceMemoryProperties(physical.handle, &memory);
}

VkResult Device::submit(const VkSubmitInfo& info, VkFence fence) {
  ++counters.submissions;
  return connection_->submit(info, fence);
}

void Device::abandon() noexcept {
  handle = VK_NULL_HANDLE;
  connection_->abandon();
  try {
    warn(concat(description.name, " does not finish its work, so its memory is not freed"));
  } catch (...) {  // this runs in destructors
  }
}

void Device::warn(const std::string& message) const {
  if (settings.log) settings.log(VKD_LOG_WARNING, message);
}

uint64_t Device::property(const char* name) const {
  return static_cast<uint64_t>(description.properties.find(name)->second);
}

}  // namespace vkd
