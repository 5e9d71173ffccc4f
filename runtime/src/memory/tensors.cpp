#include "memory/tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "overflow.h"

namespace vkd {
namespace {

struct Axis {
  int64_t size, source_step, destination_step;  // steps in bytes
};

Strides strides_of(const vkd_tensor& tensor) {
  Strides strides = dense_strides(tensor, nullptr);
  if (tensor.strides) std::copy_n(tensor.strides, tensor.rank, strides.begin());
  return strides;
}

void copy_axes(const Axis* axis, const Axis* end, const uint8_t* source, uint8_t* destination,
               size_t run) {
  if (axis == end) {
    std::memcpy(destination, source, run);
    return;
  }
  const bool words = axis + 1 == end && run == 4;  // a transposed float32, the usual case
  for (int64_t i = 0; i < axis->size; ++i) {
    const uint8_t* from = source + i * axis->source_step;
    uint8_t* to = destination + i * axis->destination_step;
    if (words) {
      std::memcpy(to, from, 4);
    } else {
      copy_axes(axis + 1, end, from, to, run);
    }
  }
}

template <typename T>
T load(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude = std::ldexp(exponent ? fraction + 1024 : fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

}  // namespace

DTypeInfo dtype_info(int32_t dtype) {
  static constexpr DTypeInfo kInfo[] = {{"float32", 4}, {"float16", 2},   {"bfloat16", 2},
                                        {"float64", 8}, {"bool", 1},      {"int8", 1},
                                        {"uint8", 1},   {"int16", 2},     {"int32", 4},
                                        {"int64", 8},   {"complex64", 8}, {"complex128", 16}};
  return dtype >= 0 && dtype <= VKD_COMPLEX128 ? kInfo[dtype] : DTypeInfo{};
}

uint64_t nbytes_of(const vkd_tensor& tensor) {
  auto nbytes = static_cast<int64_t>(dtype_info(tensor.dtype).nbytes);
  bool empty = false;
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
    const int64_t size = tensor.shape[axis];
    empty = empty || size == 0;
    if (size < 0 || !multiply_by(nbytes, std::max<int64_t>(size, 1))) {
      fail(VKD_INVALID_INPUT, "no tensor can have the shape ", shape_text(tensor));
    }
  }
  return empty ? 0 : static_cast<uint64_t>(nbytes);
}

std::string shape_text(const vkd_tensor& tensor) {
  std::string sizes;
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) list_item(sizes, concat(tensor.shape[axis]));
  return concat("[", sizes, "]");
}

Strides dense_strides(const vkd_tensor& tensor, const uint8_t* dim_order) {
  Strides strides{};
  int64_t stride = 1;
  for (uint32_t position = tensor.rank; position-- > 0;) {
    const uint32_t axis = dim_order ? dim_order[position] : position;
    strides[axis] = stride;
    stride *= std::max<int64_t>(tensor.shape[axis], 1);
  }
  return strides;
}

bool has_layout(const vkd_tensor& tensor, const int64_t* strides) {
  const Strides own = strides_of(tensor);
  for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != 1 && own[axis] != strides[axis]) return nbytes_of(tensor) == 0;
  }
  return true;
}

void copy_elements(const vkd_tensor& source, const vkd_tensor& destination) {
  if (nbytes_of(source) == 0) return;
  const Strides from = strides_of(source), to = strides_of(destination);
  if (source.data == destination.data) {
    if (has_layout(source, to.data())) return;
    fail(VKD_INVALID_ARGUMENT, "a tensor in its port's memory must be dense in its dim_order");
  }
  auto run = static_cast<int64_t>(dtype_info(source.dtype).nbytes);
  // In the order of the destination, so that writes are consecutive.
  std::array<Axis, VKD_MAX_RANK> axes;
  Axis* end = axes.data();
  for (uint32_t i = 0; i < source.rank; ++i) {
    if (source.shape[i] == 1) continue;
    const Axis axis{source.shape[i], from[i] * run, to[i] * run};
    Axis* place = end++;
    for (; place != axes.data() && place[-1].destination_step < axis.destination_step; --place) {
      *place = place[-1];
    }
    *place = axis;
  }
  while (end != axes.data() && end[-1].source_step == run && end[-1].destination_step == run) {
    run *= (--end)->size;
  }
  copy_axes(axes.data(), end, static_cast<const uint8_t*>(source.data),
            static_cast<uint8_t*>(destination.data), static_cast<size_t>(run));
}

Number read_number(int32_t dtype, const void* element) {
  switch (dtype) {
    case VKD_FLOAT16:
      return Number::of(from_half(load<uint16_t>(element)));
    case VKD_BFLOAT16: {
      const uint32_t bits = uint32_t{load<uint16_t>(element)} << 16;
      return Number::of(double{load<float>(&bits)});
    }
    case VKD_FLOAT32:
      return Number::of(double{load<float>(element)});
    case VKD_FLOAT64:
      return Number::of(load<double>(element));
    case VKD_BOOL:
      return Number::of(load<uint8_t>(element) != 0);
    case VKD_INT8:
      return Number::of(int64_t{load<int8_t>(element)});
    case VKD_UINT8:
      return Number::of(int64_t{load<uint8_t>(element)});
    case VKD_INT16:
      return Number::of(int64_t{load<int16_t>(element)});
    case VKD_INT32:
      return Number::of(int64_t{load<int32_t>(element)});
    default:
      expect(dtype == VKD_INT64, "a complex number is used as a scalar");
      return Number::of(load<int64_t>(element));
  }
}

void write_number(int32_t dtype, Number value, void* element) {
  if (dtype == VKD_BOOL) {
    *static_cast<uint8_t*>(element) = value.as_bool();
    return;
  }
  const Number typed =
      dtype == VKD_INT64 ? Number::of(value.as_integer()) : Number::of(value.as_real());
  const uint64_t bits = typed.bits();
  std::memcpy(element, &bits, sizeof bits);
}

}  // namespace vkd
