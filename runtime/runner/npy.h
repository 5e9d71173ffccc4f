// NumPy's .npy files. Errors are std::runtime_error and name their cause.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "vkdelegate.h"

namespace vkd::npy {

struct Array {
  // A view that lasts as long as this array is unchanged.
  vkd_tensor tensor() const;
  Array row_major() const;
  // NumPy has no bfloat16, so it travels as float32.
  void narrow_to_bfloat16();
  void widen_from_bfloat16();

  int32_t dtype = VKD_FLOAT32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // empty for row-major
  std::string data;
};

// Takes no more memory than the stream has data for, whatever its header claims.
Array read(std::istream& stream);
// For a row-major array.
void write(const Array& array, std::ostream& stream);

}  // namespace vkd::npy
