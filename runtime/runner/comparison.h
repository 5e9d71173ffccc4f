// Compares an output with what was expected, as numpy.allclose does with equal_nan.
#pragma once

#include "npy.h"

namespace vkd::runner {

struct Tolerance {
  double relative = 1e-4;
  double absolute = 1e-4;
};

struct Verdict {
  bool matches;
  std::string text;  // the largest error, or what differs
};

// `got` is row-major, and neither is bfloat16.
Verdict compare(const npy::Array& got, const npy::Array& expected, Tolerance tolerance);

}  // namespace vkd::runner
