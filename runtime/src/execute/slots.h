// On a device that shares the host's memory, each movable port has a place that both of them use.
// The arena stays in whichever memory is fastest for the device.
#pragma once

#include "format/schema.h"
#include "memory/buffer.h"

namespace vkd {

class Slots {
 public:
  Slots(const schema::Program& program, Device& device);

  // For each of the method's inputs and then outputs; without a buffer where it has none.
  const std::vector<Span>& of(size_t method) const { return spans_[method]; }
  // What is left for staging of the program's largest transfer.
  uint64_t staging_bytes() const { return staging_bytes_; }

 private:
  std::unique_ptr<Buffer> buffer_;
  std::vector<std::vector<Span>> spans_;
  uint64_t staging_bytes_;
};

}  // namespace vkd
