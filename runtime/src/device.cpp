#include "device.h"

#include "matrices.h"

namespace vkd {

Device::Device(const Instance& instance, size_t index, std::filesystem::path cache)
    : description(instance.descriptions[index]),
      physical(instance.devices[index]),
      cache_folder(std::move(cache)),
      has_addresses(property("bufferDeviceAddress") != 0) {
  instance.vk.GetPhysicalDeviceMemoryProperties(physical.handle, &memory);

  const float priority = 1;
  auto queue_info = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue_info.queueFamilyIndex = physical.queue_family;
  queue_info.queueCount = 1;
  queue_info.pQueuePriorities = &priority;

  MatrixFeatures features;
  features.first.bufferDeviceAddress = has_addresses;
  std::vector<const char*> extensions;
  if (physical.has_matrices) {
    features.enable();
    extensions.assign(std::begin(kMatrixExtensions), std::end(kMatrixExtensions));
  } else {
    features.first.pNext = nullptr;
  }
  if (physical.portability_subset) extensions.push_back("VK_KHR_portability_subset");

  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = has_addresses || physical.has_matrices ? &features.first : nullptr;
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue_info;
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  check(instance.vk.CreateDevice(physical.handle, &info, nullptr, &handle), "open the device");

#define VKD_LOAD(name) \
  vk.name = reinterpret_cast<PFN_vk##name>(instance.vk.GetDeviceProcAddr(handle, "vk" #name));
  VKD_DEVICE_FUNCTIONS(VKD_LOAD)
#undef VKD_LOAD
  vk.GetDeviceQueue(handle, physical.queue_family, 0, &queue);
}

Device::~Device() { vk.DestroyDevice(handle, nullptr); }

uint64_t Device::property(const char* name) const {
  return static_cast<uint64_t>(description.properties.find(name)->second);
}

}  // namespace vkd
