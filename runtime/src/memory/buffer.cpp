#include "memory/buffer.h"

#include <algorithm>

namespace vkd {
namespace {

// Files exist whose products read up to so far beyond their weights on lavapipe 26, and nothing
// checks a load through an address.
constexpr uint64_t kOverreadBytes = 1024;

std::string amount(uint64_t nbytes) {
  return concat(nbytes, " bytes (", (nbytes + 500'000) / 1'000'000, " MB)");
}

[[noreturn]] void lack_room(const Device& device, uint64_t nbytes, const char* remark) {
  fail(VKD_OUT_OF_MEMORY, "out of device memory: the program needs at least ",
       amount(device.counters.device_bytes + nbytes), ", and ", device.description.name, " has ",
       amount(device_capacity(device.memory, device.description.type)), remark);
}

}  // namespace

void require_room(const Device& device, uint64_t nbytes) {
  const uint64_t capacity = device_capacity(device.memory, device.description.type);
  if (!lies_within(device.counters.device_bytes, nbytes, capacity)) lack_room(device, nbytes, "");
}

Buffer::Buffer(Device& device, const vkd_tensor& lent, bool is_addressed)
    : nbytes(lent.buffer_nbytes),
      serial(lent.buffer_id ? lent.buffer_id | uint64_t{1} << 63 : ++device.counters.buffers),
      capacity(nbytes),
      device_(device),
      handle_(handle_from<VkBuffer>(lent.buffer)) {
  if (is_addressed) find_address();
}

Buffer::Buffer(Device& device, uint64_t size, Home home)
    : nbytes(size), serial(++device.counters.buffers), device_(device) {
  const uint64_t limit = device.property("maxMemoryAllocationSize");
  if (size > limit / kAlignment * kAlignment) {
    fail(VKD_OUT_OF_MEMORY, "the program needs ", amount(size), " in one piece, and ",
         device.description.name, " allows ", amount(limit));
  }
  // Shaders use whole vectors.
  capacity = std::max(align_up(size), kAlignment) + (device.has_addresses ? kOverreadBytes : 0);
  capacity = std::min(capacity, limit);
  if (home != Home::kHost) require_room(device, size);
  const DeviceFunctions& vk = device.vk;
  auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = capacity;
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (device.has_addresses) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  buffer_ = device.create(vk.CreateBuffer, vk.DestroyBuffer, info, "create a buffer");
  handle_ = *buffer_;
  const VkMemoryPropertyFlags flags = allocate(home);
  check(vk.BindBufferMemory(device.handle, handle_, *memory_, 0), "bind memory");

  if (is_mapped(flags, device.description.type, home)) {
    mapped = static_cast<uint8_t*>(obtain<void*>("map memory", [&](void** pointer) {
      return vk.MapMemory(device.handle, *memory_, 0, VK_WHOLE_SIZE, 0, pointer);
    }));
    is_coherent_ = flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  }
  if (device.has_addresses) find_address();
  ++device.counters.allocations;
  counted_ = home == Home::kHost ? 0 : size;
  device.counters.device_bytes += counted_;
}

void Buffer::find_address() {
  auto query = blank<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
  query.buffer = handle_;
  address = device_.vk.GetBufferDeviceAddress(device_.handle, &query);
  check_given(address != 0, "find a buffer's address");
}

VkMemoryPropertyFlags Buffer::allocate(Home home) {
  const VkPhysicalDeviceMemoryProperties& memory = device_.memory;
  VkMemoryRequirements needs;
  device_.vk.GetBufferMemoryRequirements(device_.handle, handle_, &needs);
  auto flags = blank<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
  flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
  auto info = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
  info.pNext = device_.has_addresses ? &flags : nullptr;
  info.allocationSize = needs.size;
  for (const uint32_t type :
       memory_types(memory, device_.description.type, needs.memoryTypeBits, home)) {
    if (needs.size > memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size) continue;
    info.memoryTypeIndex = type;
    VkDeviceMemory made = VK_NULL_HANDLE;
    const VkResult result = device_.vk.AllocateMemory(device_.handle, &info, nullptr, &made);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) continue;
    check(result, "allocate memory");
    check_given(made != VK_NULL_HANDLE, "allocate memory");
    memory_ = {&device_.handle, made, device_.vk.FreeMemory};
    return memory.memoryTypes[type].propertyFlags;
  }
  if (home != Home::kHost) lack_room(device_, nbytes, ", of which too little is free");
  fail(VKD_OUT_OF_MEMORY, "out of device memory that the host can map: the program needs ",
       amount(nbytes), " more");
}

Span Buffer::span(uint64_t offset, uint64_t length) const {
  expect(lies_within(offset, length, nbytes), "a range lies outside its memory");
  return {this, offset, length};
}

VkMappedMemoryRange Buffer::mapping(uint64_t offset, uint64_t length) const {
  auto range = blank<VkMappedMemoryRange>(VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE);
  range.memory = *memory_;
  range.offset = offset / kAlignment * kAlignment;
  range.size = length < nbytes - offset ? align_up(offset + length) - range.offset : VK_WHOLE_SIZE;
  return range;
}

void Buffer::after_host_write(uint64_t offset, uint64_t length) const {
  if (is_coherent_ || length == 0) return;
  const VkMappedMemoryRange range = mapping(offset, length);
  check(device_.vk.FlushMappedMemoryRanges(device_.handle, 1, &range), "flush memory");
}

void Buffer::before_host_read(uint64_t offset, uint64_t length) const {
  if (is_coherent_ || length == 0) return;
  const VkMappedMemoryRange range = mapping(offset, length);
  check(device_.vk.InvalidateMappedMemoryRanges(device_.handle, 1, &range), "invalidate memory");
}

}  // namespace vkd
