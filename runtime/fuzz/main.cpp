// libFuzzer's entry points. The build names the target.
#include <cstdint>
#include <cstring>
#include <random>

#include "targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t nbytes) {
  vkd::VKD_FUZZ_TARGET({reinterpret_cast<const char*>(data), nbytes});
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t nbytes, size_t capacity);

// A change that moves bytes breaks every offset of a program, and so gets no further than the first
// check. Most changes to one therefore replace a field in place: an index, or a size.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t nbytes, size_t capacity,
                                          unsigned seed) {
  std::mt19937 random(seed);
  if (&vkd::VKD_FUZZ_TARGET == &vkd::fuzz_text && random() % 8) {
    const std::string changed = vkd::with_a_value_changed(
        {reinterpret_cast<const char*>(data), nbytes}, seed, [](std::string& text) {
          const size_t size = text.size();
          text.resize(size + 16);
          text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
        });
    if (!changed.empty() && changed.size() <= capacity)
      return changed.copy(reinterpret_cast<char*>(data), capacity);
  }
  const bool is_program = &vkd::VKD_FUZZ_TARGET == &vkd::fuzz_program;
  if (!is_program || nbytes < 8 || random() % 8 == 0) {
    return LLVMFuzzerMutate(data, nbytes, capacity);
  }
  uint8_t* const field = data + random() % (nbytes / 4 - 1) * 4;
  const auto index = static_cast<uint32_t>(random() % (4u << random() % 6));
  const uint64_t power = (uint64_t{1} << random() % 64) - random() % 2;
  const uint64_t size = random() % 4 ? power : 0 - power;
  switch (random() % 4) {
    case 0:
      std::memcpy(field, &index, sizeof index);
      break;
    case 1:
      std::memcpy(field, &size, sizeof size);
      break;
    case 2:
      field[random() % 4] = static_cast<uint8_t>(index);
      break;
    default:
      LLVMFuzzerMutate(field, 8, 8);
  }
  return nbytes;
}
