#include "vulkan/device.h"

#include <algorithm>
#include <mutex>

namespace vkd {
namespace {

std::chrono::milliseconds time_limit(vkd_device_type type, uint64_t timeout_ms) {
  // Thirty years, which stands for no limit and still fits a clock's nanoseconds.
  constexpr uint64_t kEndless = 1'000'000'000'000, kMinute = 60'000;
  if (timeout_ms == 0) timeout_ms = type == VKD_DEVICE_SOFTWARE ? kEndless : kMinute;
  return std::chrono::milliseconds(std::min(timeout_ms, kEndless));
}

}  // namespace

Device::Device(Instance& instance, size_t index, std::filesystem::path cache, uint64_t timeout_ms)
    : description(instance.descriptions[index]),
      physical(instance.devices[index]),
      cache_folder(std::move(cache)),
      has_addresses(property("bufferDeviceAddress") != 0),
      timeout(time_limit(description.type, timeout_ms)),
      instance_(instance) {
  instance.vk.GetPhysicalDeviceMemoryProperties(physical.handle, &memory);
  if (is_borrowed()) {
    handle = instance.borrowed->device;
    queue_ = instance.borrowed->queue;
  } else {
    open();
  }
  try {
    load_functions();
    if (!is_borrowed()) vk.GetDeviceQueue(handle, physical.queue_family, 0, &queue_);
    check_given(queue_ != VK_NULL_HANDLE, "get a queue");
  } catch (...) {
    close();
    throw;
  }
}

void Device::load_functions() {
  const auto find = [&](const char* name) {
    return required(instance_.vk.GetDeviceProcAddr(handle, name), name);
  };
#define VKD_LOAD(name) vk.name = reinterpret_cast<PFN_vk##name>(find("vk" #name));
  VKD_CORE_DEVICE_FUNCTIONS(VKD_LOAD)
#undef VKD_LOAD
  if (!has_addresses) return;
  vk.GetBufferDeviceAddress = reinterpret_cast<PFN_vkGetBufferDeviceAddress>(
      find(physical.version < VK_API_VERSION_1_2 ? "vkGetBufferDeviceAddressKHR"
                                                 : "vkGetBufferDeviceAddress"));
}

void Device::open() {
  const float priority = 1;
  auto queue_info = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue_info.queueFamilyIndex = physical.queue_family;
  queue_info.queueCount = 1;
  queue_info.pQueuePriorities = &priority;

  FeatureChain features(physical.features, VK_TRUE);
  std::vector<const char*> extensions = extensions_for(physical.features, physical.version);
  if (physical.portability_subset) extensions.push_back("VK_KHR_portability_subset");

  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = features.first();
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue_info;
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  handle = obtain<VkDevice>("open the device", [&](VkDevice* made) {
    return instance_.vk.CreateDevice(physical.handle, &info, nullptr, made);
  });
}

Device::~Device() { close(); }

void Device::close() noexcept {
  if (handle && !is_borrowed() && vk.DestroyDevice) vk.DestroyDevice(handle, nullptr);
}

VkResult Device::submit(const VkSubmitInfo& info, VkFence fence) {
  ++counters.submissions;
  if (!is_borrowed()) return vk.QueueSubmit(queue_, 1, &info, fence);
  const vkd_vulkan_device& lent = *instance_.borrowed;
  if (!lent.lock_queue) {
    static std::mutex among_modules;
    const std::lock_guard<std::mutex> lock(among_modules);
    return vk.QueueSubmit(queue_, 1, &info, fence);
  }
  lent.lock_queue(lent.user);
  const VkResult result = vk.QueueSubmit(queue_, 1, &info, fence);
  lent.unlock_queue(lent.user);
  return result;
}

void Device::abandon() noexcept {
  handle = VK_NULL_HANDLE;
  instance_.abandon();
  try {
    instance_.log(VKD_LOG_WARNING, concat(description.name,
                                          " does not finish its work, so its memory is not freed"));
  } catch (...) {  // this runs in destructors
  }
}

uint64_t Device::property(const char* name) const {
  return static_cast<uint64_t>(description.properties.find(name)->second);
}

}  // namespace vkd
