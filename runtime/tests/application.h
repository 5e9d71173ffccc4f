// An application with a device and buffers of its own. The runtime's classes play that part.
#pragma once

#include <cstring>

#include "memory/buffer.h"
#include "saved_program.h"
#include "vulkan/listener.h"

namespace vkd {

class OwnDevice : public testing::Test {
 protected:
  OwnDevice() {
    lent_.instance = instance_->handle();
    lent_.physical_device = device_.physical.handle;
    lent_.device = device_.handle;
    lent_.queue_family = device_.physical.queue_family;
    device_.vk.GetDeviceQueue(device_.handle, lent_.queue_family, 0, &lent_.queue);
    lent_.api_version = VK_API_VERSION_1_2;
    options_.device = "a name that is not looked at";
    options_.vulkan_device = &lent_;
  }

  static vkd_tensor in(const Buffer& buffer, uint64_t offset, std::vector<int64_t> shape = {}) {
    vkd_tensor tensor = tensor_of(nullptr, shape);
    tensor.buffer = reinterpret_cast<uint64_t>(buffer.handle());
    tensor.buffer_nbytes = buffer.nbytes;
    tensor.buffer_offset = offset;
    return tensor;
  }

  static Row row_at(const Buffer& buffer, uint64_t offset) {
    Row row;
    buffer.before_host_read();
    std::memcpy(row.data(), buffer.mapped + offset, sizeof row);
    return row;
  }

  template <typename Function>
  Function function(const char* name) const {
    return reinterpret_cast<Function>(instance_->vk.GetDeviceProcAddr(device_.handle, name));
  }

  // Fills a buffer on the device, as a camera would, with no barrier and no wait.
  void submit_fill(const Buffer& buffer, float value, VkSemaphore then_signal = VK_NULL_HANDLE) {
    const DeviceFunctions& vk = device_.vk;
    auto pool = blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    pool.queueFamilyIndex = lent_.queue_family;
    pools_.push_back(device_.create(vk.CreateCommandPool, vk.DestroyCommandPool, pool, "fill"));
    auto info = blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    info.commandPool = *pools_.back();
    info.commandBufferCount = 1;
    VkCommandBuffer commands;
    check(vk.AllocateCommandBuffers(device_.handle, &info, &commands), "fill");
    const auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    check(vk.BeginCommandBuffer(commands, &begin), "fill");
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    function<PFN_vkCmdFillBuffer>("vkCmdFillBuffer")(commands, buffer.handle(), 0, buffer.nbytes,
                                                     bits);
    check(vk.EndCommandBuffer(commands), "fill");
    auto submission = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submission.commandBufferCount = 1;
    submission.pCommandBuffers = &commands;
    submission.signalSemaphoreCount = then_signal != VK_NULL_HANDLE;
    submission.pSignalSemaphores = &then_signal;
    check(device_.submit(submission, VK_NULL_HANDLE), "fill");
  }

  int64_t property(const char* name) const {
    int64_t value = -1;
    EXPECT_EQ(vkd_get_device_property(load(options_).get(), name, &value), VKD_OK);
    return value;
  }

  std::string load_error() const {
    vkd_module* module = nullptr;
    EXPECT_NE(vkd_load_file(kSavedProgram.c_str(), &options_, &module), VKD_OK);
    return vkd_last_error();
  }

  Listener listener_{[](vkd_log_level, const std::string& message) { ADD_FAILURE() << message; }};
  Device device_{std::make_shared<Instance>(), 0, {}};
  const std::shared_ptr<Instance> instance_ = device_.instance();
  std::vector<Owned<VkCommandPool>> pools_;
  vkd_vulkan_device lent_ = sized<vkd_vulkan_device>();
  vkd_load_options options_ = strict_options();
};

}  // namespace vkd
