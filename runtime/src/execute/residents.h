// Constants on the device: uploaded and prepacked once, at load, piece by piece.
#pragma once

#include "execute/stream.h"
#include "memory/blocks.h"

namespace vkd {

class Residents {
 public:
  // Notes that a delegate needs this resident. `scalars` are that delegate's.
  void want(const schema::Resident& resident, Scalars& scalars);
  // Allocates and fills all that were wanted.
  void load(Device& device, Stream& stream, File& file, Progress& progress);

  Span find(uint64_t key) const { return entries_.at(key).span; }
  uint64_t nbytes() const;  // of all that were wanted

 private:
  struct Entry {
    const schema::Resident* recipe;
    Scalars* scalars;
    Span span;
  };

  void allocate(Device& device);
  void fill(Device& device, Stream& stream, File& file, Progress& progress);
  void make_room() const;

  std::map<uint64_t, Entry> entries_;
  std::vector<Entry*> in_order_;
  Blocks blocks_;
};

}  // namespace vkd
