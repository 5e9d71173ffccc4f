#include "npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace vkd::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// By vkd_dtype.
constexpr std::string_view kCodes[] = {"f4", "f2", "",   "f8", "b1", "i1",
                                       "u1", "i2", "i4", "i8", "c8", "c16"};

void require(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error(fault);
}

void skip(std::string_view& text, const char* characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// What follows a key of the header, which is a Python dict.
std::string_view value_of(std::string_view header, const std::string& key) {
  const size_t at = header.find("'" + key + "'");
  require(at != header.npos, "its header has no '" + key + "'");
  header.remove_prefix(at + key.size() + 2);
  skip(header, ": ");
  return header;
}

std::vector<int64_t> parse_shape(std::string_view text) {
  require(!text.empty() && text[0] == '(', "its shape is not a tuple");
  text.remove_prefix(1);
  std::vector<int64_t> shape;
  for (skip(text, " "); text.empty() || text[0] != ')'; skip(text, ", L")) {
    int64_t size = -1;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
    require(size >= 0, "its shape is not a tuple of sizes");
    require(shape.size() < VKD_MAX_RANK, "it has too many axes");
    shape.push_back(size);
    text.remove_prefix(static_cast<size_t>(end - text.data()));
  }
  return shape;
}

// Sets the dtype, and says whether the data is big-endian.
bool parse_dtype(std::string_view text, Array& array) {
  require(text.size() > 2 && text[0] == '\'', "it holds records, not numbers");
  const std::string_view name = text.substr(1, text.find('\'', 1) - 1);
  const auto code = name.size() < 2
                        ? std::end(kCodes)
                        : std::find(std::begin(kCodes), std::end(kCodes), name.substr(1));
  require(code != std::end(kCodes), "its dtype '" + std::string(name) + "' is not supported");
  array.dtype = static_cast<int32_t>(code - std::begin(kCodes));
  return name[0] == '>';
}

void swap_bytes(Array& array) {
  const size_t parts = array.dtype >= VKD_COMPLEX64 ? 2 : 1;
  const size_t unit = vkd_dtype_size(array.dtype) / parts;
  for (char* at = array.data.data(); at != array.data.data() + array.data.size(); at += unit) {
    std::reverse(at, at + unit);
  }
}

template <typename From, typename To, typename Convert>
std::string converted(const std::string& data, Convert convert) {
  std::string result(data.size() / sizeof(From) * sizeof(To), '\0');
  for (size_t i = 0; i < data.size() / sizeof(From); ++i) {
    From from;
    std::memcpy(&from, &data[i * sizeof from], sizeof from);
    const auto to = static_cast<To>(convert(from));
    std::memcpy(&result[i * sizeof to], &to, sizeof to);
  }
  return result;
}

}  // namespace

vkd_tensor Array::tensor() {
  vkd_tensor view{};
  view.struct_size = sizeof view;
  view.dtype = dtype;
  view.rank = static_cast<uint32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), view.shape);
  view.strides = strides.empty() ? nullptr : strides.data();
  view.data = data.data();
  return view;
}

void Array::narrow_to_bfloat16() {
  dtype = VKD_BFLOAT16;
  data = converted<uint32_t, uint16_t>(data, [](uint32_t bits) {
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;  // ties to even
  });
}

void Array::widen_from_bfloat16() {
  dtype = VKD_FLOAT32;
  data = converted<uint16_t, uint32_t>(data, [](uint32_t bits) { return bits << 16; });
}

Array parse(const std::string& file) {
  require(file.size() >= 12 && file.compare(0, kMagic.size(), kMagic) == 0,
          "it is not a .npy file; write one with numpy.save");
  const int version = file[6];
  require(version >= 1 && version <= 3, "its .npy version is unknown");
  const size_t start = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &file[8], start - 8);
  require(length <= file.size() - start, "it is truncated inside its header");
  const std::string_view header(&file[start], length);

  Array array;
  const bool big_endian = parse_dtype(value_of(header, "descr"), array);
  array.shape = parse_shape(value_of(header, "shape"));
  const bool fortran = value_of(header, "fortran_order").substr(0, 4) == "True";
  const auto item = static_cast<int64_t>(vkd_dtype_size(array.dtype));
  int64_t nbytes = item;
  for (const int64_t size : array.shape) {
    if (fortran) array.strides.push_back(nbytes / item);
    require(!__builtin_mul_overflow(nbytes, size, &nbytes), "its shape is too large");
  }
  array.data = file.substr(start + length);
  require(array.data.size() == static_cast<uint64_t>(nbytes),
          "it has " + std::to_string(array.data.size()) + " bytes of data, and its shape needs " +
              std::to_string(nbytes));
  if (big_endian) swap_bytes(array);
  return array;
}

std::string serialize(const Array& array) {
  std::string header =
      "{'descr': '<" + std::string(kCodes[array.dtype]) + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.shape) header += std::to_string(size) + ", ";
  header += "), }";
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';  // data starts on a multiple of 64
  const char lead[] = {1, 0, static_cast<char>(header.size() & 255),
                       static_cast<char>(header.size() >> 8)};
  return std::string(kMagic).append(lead, sizeof lead) + header + array.data;
}

}  // namespace vkd::npy
