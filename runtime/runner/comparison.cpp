#include "comparison.h"

#include <cmath>
#include <cstdio>
#include <cstring>

#include "memory/tensors.h"

namespace vkd::runner {
namespace {

std::string tuple_text(const std::vector<int64_t>& values) {
  std::string items;
  for (const int64_t value : values) list_item(items, concat(value));
  return concat("[", items, "]");
}

std::string type_text(const npy::Array& array) {
  return concat(vkd_dtype_name(array.dtype), " of shape ", tuple_text(array.shape));
}

std::vector<int64_t> index_of(size_t element, const std::vector<int64_t>& shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= static_cast<size_t>(shape[axis])) {
    index[axis] = static_cast<int64_t>(element % static_cast<size_t>(shape[axis]));
  }
  return index;
}

// 0 for equal values, two NaNs among them, and infinite where no tolerance can apply.
double error_between(Number got, Number expected) {
  if (!got.is_real) return got.integer == expected.integer ? 0 : INFINITY;
  if (got.real == expected.real || (std::isnan(got.real) && std::isnan(expected.real))) return 0;
  const double error = std::abs(got.real - expected.real);
  return std::isnan(error) ? INFINITY : error;
}

std::string digits_of(Number value) {
  if (!value.is_real) return value.str();
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.9g", value.real);
  return digits;
}

}  // namespace

Verdict compare(const npy::Array& got, const npy::Array& expected, Tolerance tolerance) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) {
    return {false, concat("it is ", type_text(got), ", expected ", type_text(expected)), INFINITY};
  }
  const npy::Array wanted = expected.row_major();
  // A complex number is compared as its two parts.
  const int32_t dtype = got.dtype == VKD_COMPLEX64    ? VKD_FLOAT32
                        : got.dtype == VKD_COMPLEX128 ? VKD_FLOAT64
                                                      : got.dtype;
  const size_t step = vkd_dtype_size(dtype);
  double scale = 0;
  for (size_t at = 0; at < wanted.data.size(); at += step) {
    const double magnitude = std::abs(read_number(dtype, &wanted.data[at]).as_real());
    if (std::isfinite(magnitude)) scale = std::max(scale, magnitude);
  }
  const double everywhere = tolerance.absolute + tolerance.of_largest * scale;
  size_t wrong = 0;
  double largest = 0;
  std::string first;
  for (size_t at = 0; at < got.data.size(); at += step) {
    const Number a = read_number(dtype, &got.data[at]), b = read_number(dtype, &wanted.data[at]);
    const double error = error_between(a, b);
    largest = std::max(largest, error);
    const double allowed = everywhere + tolerance.relative * std::abs(b.as_real());
    if (error == 0 || (std::isfinite(error) && error <= allowed) || wrong++ != 0) continue;
    first = concat(tuple_text(index_of(at / vkd_dtype_size(got.dtype), got.shape)), " is ",
                   digits_of(a), ", expected ", digits_of(b));
  }
  const double relative = largest == 0 ? 0 : scale == 0 ? INFINITY : largest / scale;
  if (wrong == 0)
    return {true, concat("the largest error is ", Number::of(largest).str()), relative};
  return {false, concat(wrong, " of ", got.data.size() / step, " values differ; ", first),
          relative};
}

Verdict compare_all(const std::vector<npy::Array>& got, const std::vector<npy::Array>& expected,
                    Tolerance tolerance) {
  Verdict all{true, "", 0};
  for (size_t i = 0; i < got.size(); ++i) {
    const Verdict one = compare(got[i], expected.at(i), tolerance);
    if (all.matches && !one.matches) all.text = concat("output ", i, ": ", one.text);
    all.matches &= one.matches;
    all.relative_error = std::max(all.relative_error, one.relative_error);
  }
  return all;
}

void require_one_for_each_output(size_t expected, size_t outputs) {
  if (expected == 0 || expected == outputs) return;
  throw std::runtime_error(
      concat("the model has ", outputs, " outputs, and --expect names ", expected));
}

}  // namespace vkd::runner
