#include "vulkan/connection.h"

#include <algorithm>

namespace vkd {

std::shared_ptr<Connection> Connection::to(std::shared_ptr<Instance> found_by, size_t index,
                                           bool& was_open) {
  was_open = false;
  if (found_by->borrowed) return std::make_shared<Connection>(std::move(found_by), index);
  static std::mutex mutex;
  // Never freed, since a load may run beside the destruction of static objects.
  static auto& known = *new std::vector<std::weak_ptr<Connection>>;
  const std::lock_guard lock(mutex);
  const auto is_gone = [](const std::weak_ptr<Connection>& each) { return each.expired(); };
  known.erase(std::remove_if(known.begin(), known.end(), is_gone), known.end());
  for (const std::weak_ptr<Connection>& each : known) {
    std::shared_ptr<Connection> connection = each.lock();
    was_open = connection && connection->serves(*found_by, index);
    if (was_open) return connection;
  }
  const auto connection = std::make_shared<Connection>(std::move(found_by), index);
  known.push_back(connection);
  return connection;
}

// Which drivers and layers an instance has depends on the environment at the time of its creation.
bool Connection::serves(const Instance& other, size_t position) const {
  const DeviceDescription &mine = instance->descriptions[index],
                          &theirs = other.descriptions[position];
  return !is_retired_ && index == position && instance->is_validated() == other.is_validated() &&
         instance->vk.GetInstanceProcAddr == other.vk.GetInstanceProcAddr &&
         mine.name == theirs.name && mine.driver_identity == theirs.driver_identity &&
         mine.properties == theirs.properties;
}

Connection::Connection(std::shared_ptr<Instance> owner, size_t position)
    : instance(std::move(owner)), index(position) {
  if (instance->borrowed) {
    handle = instance->borrowed->device;
    queue_ = instance->borrowed->queue;
  } else {
    open();
  }
  try {
    load_functions();
    if (!queue_) vk.GetDeviceQueue(handle, instance->devices[index].queue_family, 0, &queue_);
    check_given(queue_ != VK_NULL_HANDLE, "get a queue");
  } catch (...) {
    close();
    throw;
  }
}

void Connection::load_functions() {
  const auto find = [&](const char* name) {
    return required(instance->vk.GetDeviceProcAddr(handle, name), name);
  };
#define VKD_LOAD(name) vk.name = reinterpret_cast<PFN_vk##name>(find("vk" #name));
  VKD_CORE_DEVICE_FUNCTIONS(VKD_LOAD)
#undef VKD_LOAD
  const PhysicalDevice& physical = instance->devices[index];
  if (!physical.features.count("bufferDeviceAddress")) return;
  vk.GetBufferDeviceAddress = reinterpret_cast<PFN_vkGetBufferDeviceAddress>(
      find(physical.version < VK_API_VERSION_1_2 ? "vkGetBufferDeviceAddressKHR"
                                                 : "vkGetBufferDeviceAddress"));
}

void Connection::open() {
  const PhysicalDevice& physical = instance->devices[index];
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
    return instance->vk.CreateDevice(physical.handle, &info, nullptr, made);
  });
}

Connection::~Connection() { close(); }

void Connection::close() noexcept {
  if (is_abandoned_) return instance->abandon();
  if (!instance->borrowed && vk.DestroyDevice) vk.DestroyDevice(handle, nullptr);
}

VkResult Connection::submit(const VkSubmitInfo& info, VkFence fence) {
  const std::optional<vkd_vulkan_device>& lent = instance->borrowed;
  if (!lent || !lent->lock_queue) {
    // Each module on a lent queue has a connection of its own.
    static std::mutex among_borrowers;
    const std::lock_guard lock(lent ? among_borrowers : queue_mutex_);
    return vk.QueueSubmit(queue_, 1, &info, fence);
  }
  lent->lock_queue(lent->user);
  const VkResult result = vk.QueueSubmit(queue_, 1, &info, fence);
  lent->unlock_queue(lent->user);
  return result;
}

}  // namespace vkd
