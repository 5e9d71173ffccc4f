// Tensors in host memory: dtypes, strides and copies between layouts.
#pragma once

#include <array>

#include "format/scalars.h"

namespace vkd {

using Strides = std::array<int64_t, VKD_MAX_RANK>;

struct DTypeInfo {
  const char* name;
  size_t nbytes;
};

// Both fields are zero for a value that is no dtype.
DTypeInfo dtype_info(int32_t dtype);

// Throws if a size is negative or the product overflows.
uint64_t nbytes_of(const vkd_tensor& tensor);
std::string shape_text(const vkd_tensor& tensor);

// For a dense tensor with its axes in `dim_order`, or row-major if that is null.
Strides dense_strides(const vkd_tensor& tensor, const uint8_t* dim_order);
// Whether the elements of `tensor` lie as these strides would have them.
bool has_layout(const vkd_tensor& tensor, const int64_t* strides);
// The two have one dtype and shape, and any strides. If they start at one address, nothing is
// copied, and they must have one layout.
void copy_elements(const vkd_tensor& source, const vkd_tensor& destination);

Number read_number(int32_t dtype, const void* element);
// Only bool, int64 and float64, the types of plain numbers.
void write_number(int32_t dtype, Number value, void* element);

}  // namespace vkd
