// A logical device with its one queue: one that the application lends, or the runtime's own, which
// all modules on a GPU share. Some drivers allow a process as few as five.
#pragma once

#include <atomic>
#include <mutex>

#include "vulkan/instance.h"

namespace vkd {

class Connection {
 public:
  // One that is open already may belong to another instance than `found_by`.
  static std::shared_ptr<Connection> to(std::shared_ptr<Instance> found_by, size_t index,
                                        bool& was_open);

  Connection(std::shared_ptr<Instance> owner, size_t position);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  VkResult submit(const VkSubmitInfo& info, VkFence fence);
  // No later module gets it.
  void retire() { is_retired_ = true; }
  // For a device that may still be working: it is retired, and never destroyed.
  void abandon() { is_retired_ = is_abandoned_ = true; }

  const std::shared_ptr<Instance> instance;
  const size_t index;  // among the instance's devices
  VkDevice handle = VK_NULL_HANDLE;
  DeviceFunctions vk;

 private:
  bool serves(const Instance& other, size_t position) const;
  void open();
  void load_functions();
  void close() noexcept;

  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
  std::atomic<bool> is_retired_{false}, is_abandoned_{false};
};

}  // namespace vkd
