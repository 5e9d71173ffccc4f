// A buffer with memory of its own, or one that the application lends for a run.
#pragma once

#include "memory/heaps.h"
#include "span.h"
#include "vulkan/device.h"

namespace vkd {

// Throws unless the device's memory could hold so much more, saying how much there is.
void require_room(const Device& device, uint64_t nbytes);

class Buffer {
 public:
  Buffer(Device& device, uint64_t nbytes, Home home);
  // With `is_addressed`, its usage must allow for device addresses.
  Buffer(Device& device, const vkd_tensor& lent, bool is_addressed);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { device_.counters.device_bytes -= counted_; }

  Span span(uint64_t offset, uint64_t length) const;
  // Around host access to `mapped`, which need not be coherent. The range is widened to multiples
  // of kAlignment.
  void after_host_write(uint64_t offset = 0, uint64_t length = UINT64_MAX) const;
  void before_host_read(uint64_t offset = 0, uint64_t length = UINT64_MAX) const;

  VkBuffer handle() const { return handle_; }
  bool is_borrowed() const { return handle_ != *buffer_; }

  const uint64_t nbytes;
  const uint64_t serial;  // names one buffer for good, as handles and addresses do not
  uint64_t capacity;      // with its padding
  uint8_t* mapped = nullptr;
  VkDeviceAddress address = 0;

 private:
  // Returns the flags of the memory's type.
  VkMemoryPropertyFlags allocate(Home home);
  VkMappedMemoryRange mapping(uint64_t offset, uint64_t length) const;
  void find_address();

  Device& device_;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  uint64_t counted_ = 0;
  bool is_coherent_ = true;
};

}  // namespace vkd
