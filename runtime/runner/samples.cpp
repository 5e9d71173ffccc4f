#include "samples.h"

#include <algorithm>
#include <random>

#include "overflow.h"

namespace vkd::runner {
namespace {

enum Sizes { kUsual, kSmallestNonempty, kSmallest, kLargest, kSizesCount };
// Ones are valid divisors and masks, and zeros are valid indices into an axis of size 1.
enum Integers { kRandom, kOnes, kZeros, kIntegersCount };
static_assert(kSampleCount == size_t{kSizesCount} * kIntegersCount);

int64_t size_between(int64_t low, int64_t high, Sizes sizes) {
  constexpr int64_t kUsualSize = 16;
  if (sizes == kLargest && high >= 0) return high;
  const int64_t wanted = sizes == kSmallest ? 0 : sizes == kSmallestNonempty ? 1 : kUsualSize;
  return std::max(low, high < 0 ? wanted : std::min(wanted, high));
}

// The bits of a number from 1/16 up to 1, where logarithms, roots and quotients are all defined.
uint64_t real_bits(uint64_t random, int exponent_bits, int mantissa_bits) {
  const uint64_t bias = (uint64_t{1} << (exponent_bits - 1)) - 1;
  return (bias - 1 - random % 4) << mantissa_bits | random >> (64 - mantissa_bits);
}

uint64_t element_bits(int32_t dtype, uint64_t random, Integers integers) {
  switch (dtype) {
    case VKD_FLOAT16:
      return real_bits(random, 5, 10);
    case VKD_BFLOAT16:
      return real_bits(random, 8, 7);
    case VKD_FLOAT32:
    case VKD_COMPLEX64:
      return real_bits(random, 8, 23);
    case VKD_FLOAT64:
    case VKD_COMPLEX128:
      return real_bits(random, 11, 52);
    default:
      if (integers != kRandom) return integers == kOnes;
      return random % (dtype == VKD_UINT8 ? 256 : 2);
  }
}

}  // namespace

std::vector<npy::Array> sample_inputs(const std::vector<vkd_port_info>& ports, size_t sample) {
  const auto sizes = static_cast<Sizes>(sample / kIntegersCount);
  const auto integers = static_cast<Integers>(sample % kIntegersCount);
  std::mt19937_64 random;
  std::vector<npy::Array> arrays;
  for (const vkd_port_info& port : ports) {
    npy::Array& array = arrays.emplace_back();
    array.dtype = port.dtype;
    const size_t parts = port.dtype == VKD_COMPLEX64 || port.dtype == VKD_COMPLEX128 ? 2 : 1;
    auto total = static_cast<int64_t>(parts);
    for (uint32_t axis = 0; axis < port.rank; ++axis) {
      array.shape.push_back(size_between(port.min_shape[axis], port.max_shape[axis], sizes));
      if (!multiply_by(total, array.shape.back())) throw std::bad_alloc();
    }
    auto count = static_cast<size_t>(total);
    const size_t width = vkd_dtype_size(port.dtype) / parts;
    if (count > array.data.max_size() / width) throw std::bad_alloc();
    array.data.reserve(count * width);
    while (count-- > 0) {
      const uint64_t bits = element_bits(port.dtype, random(), integers);
      array.data.append(reinterpret_cast<const char*>(&bits), width);  // little-endian
    }
  }
  return arrays;
}

}  // namespace vkd::runner
