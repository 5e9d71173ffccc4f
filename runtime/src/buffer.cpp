#include "buffer.h"

namespace vkd {
namespace {

uint32_t choose_memory_type(const VkPhysicalDeviceMemoryProperties& memory, uint32_t allowed,
                            Home home) {
  constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  const VkMemoryPropertyFlags required = home == Home::kHost ? kVisible : 0;
  const VkMemoryPropertyFlags preferred = home == Home::kHost ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                                              : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags wanted : {required | preferred, required}) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const VkMemoryPropertyFlags flags = memory.memoryTypes[type].propertyFlags;
      if ((allowed >> type & 1) && (flags & wanted) == wanted) return type;
    }
  }
  fail(VKD_UNSUPPORTED, "the device has no memory that can hold a buffer");
}

}  // namespace

Buffer::Buffer(Device& device, uint64_t size, Home home)
    : nbytes(size), serial(++device.counters.allocations), device_(device) {
  const uint64_t limit = device.property("maxMemoryAllocationSize");
  if (size > limit) {
    fail(VKD_OUT_OF_MEMORY, "the program needs ", size, " bytes in one piece, and ",
         device.description.name, " allows ", limit);
  }
  const DeviceFunctions& vk = device.vk;
  auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  // Shaders use whole vectors, and even an empty range at the very end is bound with one.
  info.size = align_up(size) + kAlignment;
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (device.has_addresses) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  buffer_ = device.create(vk.CreateBuffer, vk.DestroyBuffer, info, "create a buffer");

  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(device.handle, *buffer_, &needs);
  auto flags = blank<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
  flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
  auto allocation = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
  allocation.pNext = device.has_addresses ? &flags : nullptr;
  allocation.allocationSize = needs.size;
  allocation.memoryTypeIndex = choose_memory_type(device.memory, needs.memoryTypeBits, home);
  memory_ = device.create(vk.AllocateMemory, vk.FreeMemory, allocation, "allocate memory");
  check(vk.BindBufferMemory(device.handle, *buffer_, *memory_, 0), "bind memory");

  if (home == Home::kHost) {
    void* pointer;
    check(vk.MapMemory(device.handle, *memory_, 0, VK_WHOLE_SIZE, 0, &pointer), "map memory");
    mapped = static_cast<uint8_t*>(pointer);
  }
  if (device.has_addresses) {
    auto query = blank<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
    query.buffer = *buffer_;
    address = vk.GetBufferDeviceAddress(device.handle, &query);
  }
}

Span Buffer::span(uint64_t offset, uint64_t length) const {
  expect(lies_within(offset, length, nbytes), "a range lies outside its memory");
  return {this, offset, length};
}

VkMappedMemoryRange Buffer::whole_mapping() const {
  auto range = blank<VkMappedMemoryRange>(VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE);
  range.memory = *memory_;
  range.size = VK_WHOLE_SIZE;
  return range;
}

void Buffer::after_host_write() const {
  const VkMappedMemoryRange range = whole_mapping();
  check(device_.vk.FlushMappedMemoryRanges(device_.handle, 1, &range), "flush memory");
}

void Buffer::before_host_read() const {
  const VkMappedMemoryRange range = whole_mapping();
  check(device_.vk.InvalidateMappedMemoryRanges(device_.handle, 1, &range), "invalidate memory");
}

}  // namespace vkd
