// NumPy's .npy files. Errors are std::runtime_error and name their cause.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "vkdelegate.h"

namespace vkd::npy {

struct Array {
  // A view that lasts as long as this array is unchanged.
  vkd_tensor tensor();
  // NumPy has no bfloat16, so it travels as float32.
  void narrow_to_bfloat16();
  void widen_from_bfloat16();

  int32_t dtype = VKD_FLOAT32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // empty for row-major
  std::string data;
};

Array parse(const std::string& file);
// For a row-major array.
std::string serialize(const Array& array);

}  // namespace vkd::npy
