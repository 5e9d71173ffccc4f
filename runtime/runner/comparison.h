// Compares an output with what was expected, as numpy.allclose does with equal_nan.
#pragma once

#include "npy.h"

namespace vkd::runner {

struct Tolerance {
  double relative = 1e-4;
  double absolute = 1e-4;
  double of_largest = 0;  // times the largest finite value that is expected
};

struct Verdict {
  bool matches;
  std::string text;  // the largest error, or what differs
  // The largest error over the largest expected value; infinite where no tolerance can apply.
  double relative_error;
};

// `got` is row-major, and neither is bfloat16.
Verdict compare(const npy::Array& got, const npy::Array& expected, Tolerance tolerance);
// The same for as many of each. The text is that of the first output that differs.
Verdict compare_all(const std::vector<npy::Array>& got, const std::vector<npy::Array>& expected,
                    Tolerance tolerance);

// Throws unless --expect names no file, or as many as there are outputs.
void require_one_for_each_output(size_t expected, size_t outputs);

}  // namespace vkd::runner
