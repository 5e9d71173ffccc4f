#include "sound.h"

#include <speex/speex_resampler.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "error.h"

namespace vkd::language {
namespace {

constexpr uint32_t kLeastRate = 1000, kMostRate = 768000, kMostChannels = 256, kMostHours = 24;
constexpr size_t kBlock = 1 << 16;

void require_usable(const Recording& sound) {
  if (sound.frames == 0) fail(VKD_INVALID_INPUT, "the sound is empty");
  if (sound.rate < kLeastRate || sound.rate > kMostRate) {
    fail(VKD_INVALID_INPUT, "the sound has ", sound.rate, " samples per second, expected ",
         kLeastRate, " to ", kMostRate);
  }
  if (sound.channels == 0 || sound.channels > kMostChannels) {
    fail(VKD_INVALID_INPUT, "the sound has ", sound.channels, " channels, expected 1 to ",
         kMostChannels);
  }
  if (sound.frames / sound.rate > kMostHours * 3600) {
    fail(VKD_INVALID_INPUT, "the sound lasts over ", kMostHours, " hours; cut it into parts");
  }
}

// Silence beyond the end.
void mix(const Recording& sound, size_t first, float* mono, size_t count) {
  for (size_t frame = first; frame < first + count; ++frame) {
    float sum = 0;
    for (size_t channel = 0; frame < sound.frames && channel < sound.channels; ++channel) {
      sum += sound.samples[frame * sound.channels + channel];
    }
    if (!std::isfinite(sum)) fail(VKD_INVALID_INPUT, "the sound's frame ", frame, " is not finite");
    *mono++ = sum / static_cast<float>(sound.channels);
  }
}

}  // namespace

std::vector<float> mono_at(const Recording& sound, uint32_t rate) {
  require_usable(sound);
  std::vector<float> result(
      static_cast<size_t>((uint64_t{sound.frames} * rate + sound.rate - 1) / sound.rate));
  if (sound.rate == rate) return mix(sound, 0, result.data(), result.size()), result;
  const std::unique_ptr<SpeexResamplerState, void (*)(SpeexResamplerState*)> resampler(
      speex_resampler_init(1, sound.rate, rate, 8, nullptr), speex_resampler_destroy);
  if (!resampler) throw std::bad_alloc();
  speex_resampler_skip_zeros(resampler.get());
  std::vector<float> block(kBlock);
  for (size_t read = 0, written = 0; written < result.size();) {
    mix(sound, read, block.data(), kBlock);
    auto taken = static_cast<uint32_t>(kBlock);
    auto given = static_cast<uint32_t>(std::min<size_t>(result.size() - written, 1 << 24));
    if (speex_resampler_process_float(resampler.get(), 0, block.data(), &taken, &result[written],
                                      &given)) {
      throw std::bad_alloc();
    }
    read += taken;
    written += given;
  }
  return result;
}

}  // namespace vkd::language
