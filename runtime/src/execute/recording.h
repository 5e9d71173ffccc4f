// Commands that are recorded once and replayed for as long as their ranges and sizes stay.
#pragma once

#include "execute/launch.h"
#include "memory/buffer.h"
#include "vulkan/timestamps.h"

namespace vkd {

struct Transfer {
  Span source;
  Span destination;
};

// Whether work that has `more` of a submission should go into one after that which has `share`.
inline bool is_too_long(double share, double more) {
  return share > 0 && more > 0 && share + more > 1;
}

// Everything that a recording depends on, as numbers.
class Fingerprint {
 public:
  void clear() { words_.clear(); }
  void add(uint64_t word) { words_.push_back(word); }
  void add(const Span& span) {
    const auto handle = reinterpret_cast<uint64_t>(span.buffer->handle());
    words_.insert(words_.end(), {span.buffer->serial, handle, span.offset, span.nbytes});
  }
  bool operator==(const Fingerprint& other) const { return words_ == other.words_; }

 private:
  std::vector<uint64_t> words_;
};

class Recording {
 public:
  struct Part {
    VkCommandBuffer commands;
    double share;
  };

  explicit Recording(Device& device) : device_(device) {}

  bool matches(const Fingerprint& fingerprint) const {
    return valid_ && fingerprint == fingerprint_;
  }
  // Replaces the commands: the transfers, then the launches, with the barriers that their ranges
  // call for. A last barrier makes the results visible to later commands and to the host.
  // A `clock` is read before and after each launch, and then no two of them overlap.
  void record(const Fingerprint& fingerprint, const std::vector<Transfer>& transfers,
              const std::vector<Launch>& launches, const Timestamps* clock = nullptr);

  // Long work comes in several parts, each for a submission of its own.
  size_t part_count() const { return part_count_; }
  const Part& part(size_t index) const { return parts_[index]; }
  uint64_t dispatch_count() const { return dispatch_count_; }
  bool borrows_buffers() const { return borrows_buffers_; }

 private:
  void reset(const std::vector<Launch>& launches);
  void begin_part();
  void end_part();
  void barrier(VkPipelineStageFlags more_stages = 0, VkAccessFlags more_access = 0);
  void full_barrier();
  void copy(const Span& source, const Span& destination, BarrierTracker& tracker);
  void dispatch(const Launch& launch);
  VkDescriptorSet bind(const Launch& launch);
  VkCommandBuffer current() const { return parts_[part_count_ - 1].commands; }

  Device& device_;
  std::vector<Owned<VkBufferView>> views_;
  Owned<VkDescriptorPool> descriptors_;
  Owned<VkCommandPool> commands_;
  std::vector<Part> parts_;
  size_t part_count_ = 0;
  uint64_t dispatch_count_ = 0;
  Fingerprint fingerprint_;
  bool borrows_buffers_ = false;
  bool valid_ = false;
};

}  // namespace vkd
