#include "npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <istream>
#include <stdexcept>
#include <string_view>

#include "memory/tensors.h"
#include "overflow.h"

namespace vkd::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// By vkd_dtype.
constexpr std::string_view kCodes[] = {"f4", "f2", "",   "f8", "b1", "i1",
                                       "u1", "i2", "i4", "i8", "c8", "c16"};

void require(bool holds, const std::string& fault) {
  if (!holds) throw std::runtime_error(fault);
}

// Up to `nbytes`; fewer if the stream ends.
std::string take(std::istream& stream, uint64_t nbytes) {
  std::string bytes;
  while (bytes.size() < nbytes && stream) {
    const size_t had = bytes.size();
    const auto more = static_cast<size_t>(std::min<uint64_t>(nbytes - had, had + (1 << 20)));
    bytes.resize(had + more);
    stream.read(&bytes[had], static_cast<std::streamsize>(more));
    bytes.resize(had + static_cast<size_t>(stream.gcount()));
  }
  require(!stream.bad(), "reading it failed");
  return bytes;
}

std::string read_header(std::istream& stream) {
  const std::string lead = take(stream, 8);
  require(!lead.empty(), "it is empty");
  require(lead.compare(0, 2, "PK") != 0, "it is a .npz archive; write one array with numpy.save");
  const std::string_view magic = std::string_view(lead).substr(0, kMagic.size());
  require(kMagic.substr(0, magic.size()) == magic,
          "it is not a .npy file; write one with numpy.save");
  const auto whole = [](const std::string& part, size_t nbytes) {
    require(part.size() == nbytes, "it is truncated inside its header");
    return part;
  };
  const int version = static_cast<uint8_t>(whole(lead, 8)[6]);
  require(version >= 1 && version <= 3,
          "it has .npy version " + std::to_string(version) + ", and versions 1 to 3 are known");
  const size_t width = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, whole(take(stream, width), width).data(), width);
  return whole(take(stream, length), length);
}

// For a message of one line.
std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 32));
  std::replace_if(shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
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
    require(shape.size() < VKD_MAX_RANK, "it has more than 16 axes");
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
  require(code != std::end(kCodes) && std::string_view("<>|=").find(name[0]) != name.npos,
          "its dtype '" + printable(name) + "' is not supported");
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

vkd_tensor Array::tensor() const {
  vkd_tensor view{};
  view.struct_size = sizeof view;
  view.dtype = dtype;
  view.rank = static_cast<uint32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), view.shape);
  view.strides = strides.empty() ? nullptr : strides.data();
  view.data = const_cast<char*>(data.data());
  return view;
}

Array Array::row_major() const {
  Array result{dtype, shape, {}, std::string(data.size(), '\0')};
  copy_elements(tensor(), result.tensor());
  return result;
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

Array read(std::istream& stream) {
  const std::string header = read_header(stream);
  Array array;
  const bool big_endian = parse_dtype(value_of(header, "descr"), array);
  array.shape = parse_shape(value_of(header, "shape"));
  const std::string_view order = value_of(header, "fortran_order");
  const bool fortran = order.substr(0, 4) == "True";
  require(fortran || order.substr(0, 5) == "False", "its fortran_order is neither True nor False");
  const auto item = static_cast<int64_t>(vkd_dtype_size(array.dtype));
  int64_t nbytes = item;
  for (const int64_t size : array.shape) {
    if (fortran) array.strides.push_back(nbytes / item);
    // As in NumPy, the other axes of an empty array count too.
    require(multiply_by(nbytes, std::max<int64_t>(size, 1)), "its shape is too large");
  }
  if (std::count(array.shape.begin(), array.shape.end(), 0) != 0) nbytes = 0;
  array.data = take(stream, static_cast<uint64_t>(nbytes));
  require(array.data.size() == static_cast<uint64_t>(nbytes),
          "it is truncated: it has " + std::to_string(array.data.size()) +
              " bytes of data, and its shape needs " + std::to_string(nbytes));
  require(take(stream, 1).empty(),
          "it has more than the " + std::to_string(nbytes) + " bytes of data that its shape needs");
  if (big_endian) swap_bytes(array);
  return array;
}

void write(const Array& array, std::ostream& stream) {
  std::string header =
      "{'descr': '<" + std::string(kCodes[array.dtype]) + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.shape) header += std::to_string(size) + ", ";
  header += "), }";
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';  // data starts on a multiple of 64
  const char lead[] = {1, 0, static_cast<char>(header.size() & 255),
                       static_cast<char>(header.size() >> 8)};
  stream << kMagic << std::string_view(lead, sizeof lead) << header << array.data;
}

}  // namespace vkd::npy
