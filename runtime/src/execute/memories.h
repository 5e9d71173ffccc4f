// The memories of a program.
#pragma once

#include "execute/staging.h"

namespace vkd {

// What the memories that live on the device need, before any grows.
uint64_t planned_device_bytes(const schema::Program& program);

class Memories {
 public:
  Memories(const schema::Program& program, Scalars& scalars, Device& device, Staging& staging);

  // Sets constants and state, keeping what `reset` needs.
  void initialize(File& file);
  void reset();
  void seed(uint64_t value);

  // Throws if the range lies outside its memory.
  Span resolve(const schema::Range& range);
  // Grows a growable memory to hold the range. Its contents, and spans into it, are then void.
  void reserve(const schema::Range& range);
  bool has_room(const schema::Range& range);

  uint64_t nbytes() const;

 private:
  bool is_fixed(const schema::Range& range) const;
  // The numbers of the state that methods read before they do any work, and at no other time.
  std::vector<Span> numbers_read_first();

  const schema::Program& program_;
  Scalars& scalars_;
  Staging& staging_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<std::pair<Span, std::vector<uint8_t>>> state_;
  uint64_t seed_ = 0;
};

}  // namespace vkd
