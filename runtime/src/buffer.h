// A buffer with memory of its own.
#pragma once

#include "device.h"
#include "span.h"

namespace vkd {

enum class Home { kDevice, kHost };

class Buffer {
 public:
  Buffer(Device& device, uint64_t nbytes, Home home);

  Span span(uint64_t offset, uint64_t length) const;
  // Around host access to `mapped`, which need not be coherent.
  void after_host_write() const;
  void before_host_read() const;

  VkBuffer handle() const { return *buffer_; }

  const uint64_t nbytes;
  const uint64_t serial;  // never repeats on a device, as handles and addresses may
  uint8_t* mapped = nullptr;
  VkDeviceAddress address = 0;

 private:
  VkMappedMemoryRange whole_mapping() const;

  const Device& device_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
};

}  // namespace vkd
