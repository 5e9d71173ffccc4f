// Arithmetic on int64 that says when its result does not fit, with any compiler.
#pragma once

#include <cstdint>

namespace vkd {

// Each leaves `a` as it was, and gives false, if the result does not fit.
inline bool add_to(int64_t& a, int64_t b) {
  if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) return false;
  a += b;
  return true;
}

inline bool multiply_by(int64_t& a, int64_t b) {
  const auto magnitude = [](int64_t x) {
    return x < 0 ? 0 - static_cast<uint64_t>(x) : static_cast<uint64_t>(x);
  };
  const uint64_t x = magnitude(a), y = magnitude(b);
  const uint64_t most = uint64_t{INT64_MAX} + ((a < 0) != (b < 0));
  if ((x | y) >> 31 && y != 0 && x > most / y) return false;
  a *= b;
  return true;
}

}  // namespace vkd
