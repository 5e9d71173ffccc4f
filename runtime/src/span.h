// Byte ranges and their arithmetic.
#pragma once

#include <cstdint>

namespace vkd {

class Buffer;

// The largest offset alignment that Vulkan lets a device ask for.
constexpr uint64_t kAlignment = 256;
// The largest allocation that every device must allow.
constexpr uint64_t kMaxAllocation = uint64_t{1} << 30;

// What shaders read and write at once.
constexpr uint64_t kVectorBytes = 16;

constexpr uint64_t align_up(uint64_t nbytes, uint64_t unit = kAlignment) {
  return (nbytes + unit - 1) / unit * unit;
}

constexpr bool lies_within(uint64_t offset, uint64_t nbytes, uint64_t total) {
  return offset <= total && nbytes <= total - offset;
}

struct Span {
  const Buffer* buffer = nullptr;
  uint64_t offset = 0;
  uint64_t nbytes = 0;

  bool overlaps(const Span& other) const {
    return buffer == other.buffer && nbytes != 0 && other.nbytes != 0 &&
           offset < other.offset + other.nbytes && other.offset < offset + nbytes;
  }
};

}  // namespace vkd
