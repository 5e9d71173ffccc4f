// Many ranges in few allocations.
#pragma once

#include "memory/buffer.h"

namespace vkd {

class Blocks {
 public:
  // Gives a span on the device for each size.
  std::vector<Span> allocate(Device& device, const std::vector<uint64_t>& sizes) {
    std::vector<Span> spans;
    while (spans.size() < sizes.size()) {
      const size_t first = spans.size();
      uint64_t used = 0;
      do {
        spans.push_back({nullptr, used, sizes[spans.size()]});
        used += align_up(spans.back().nbytes);
      } while (spans.size() < sizes.size() && used + sizes[spans.size()] <= kBlockBytes);
      buffers_.push_back(std::make_unique<Buffer>(device, used, Home::kDevice));
      for (size_t i = first; i < spans.size(); ++i) spans[i].buffer = buffers_.back().get();
    }
    return spans;
  }

 private:
  static constexpr uint64_t kBlockBytes = uint64_t{256} << 20;

  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace vkd
