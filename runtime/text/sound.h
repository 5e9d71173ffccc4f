// Brings a recording to one channel at a model's rate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace vkd::language {

struct Recording {
  const float* samples;  // interleaved
  size_t frames;
  uint32_t channels, rate;
};

std::vector<float> mono_at(const Recording& recording, uint32_t rate);

}  // namespace vkd::language
