#include "npy.h"

#include <gtest/gtest.h>

#include <sstream>

#include "support.h"

namespace vkd::npy {
namespace {

const Array kArray{VKD_INT16, {3, 1}, {}, "aabbcc"};

Array parse(const std::string& file) {
  std::istringstream stream(file);
  return read(stream);
}

std::string serialize(const Array& array) {
  std::ostringstream stream;
  write(array, stream);
  return stream.str();
}

std::string with(const std::string& old, const std::string& changed) {
  std::string file = serialize(kArray);
  return file.replace(file.find(old), old.size(), changed);
}

TEST(Npy, ReadsWhatItWrites) {
  const Array array = parse(serialize(kArray));
  EXPECT_EQ(std::tie(array.dtype, array.shape, array.data),
            std::tie(kArray.dtype, kArray.shape, kArray.data));
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string file = serialize(kArray);
  for (size_t size = 1; size < file.size(); ++size) {
    EXPECT_FAILS(parse(file.substr(0, size)), "it is truncated");
  }
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_FAILS(parse(with("<i2", "<U2")), "dtype '<U2'");
  EXPECT_FAILS(parse(with("(3, ", "(-3,")), "shape");
  EXPECT_FAILS(parse(with("(3, ", "(4, ")), "6 bytes of data, and its shape needs 8");
  EXPECT_FAILS(parse(with("descr", "other")), "no 'descr'");
  EXPECT_FAILS(parse(with("False", "Maybe")), "fortran_order");
  EXPECT_FAILS(parse(with("<i2", "\ni2")), "dtype '?i2'");
  EXPECT_FAILS(parse(with("NUMPY\1", "NUMPY\4")), "version 4");
  EXPECT_FAILS(parse(with("cc", "ccd")), "more than the 6 bytes");
  EXPECT_FAILS(parse(""), "it is empty");
}

TEST(Npy, AHeaderCannotClaimMemory) {
  const std::string file = serialize({VKD_INT8, {int64_t{1} << 50}, {}, "a"});
  EXPECT_FAILS(parse(file), "it has 1 bytes of data");
  EXPECT_FAILS(parse("\x93NUMPY\2\1\xff\xff\xff\xff{"), "truncated inside its header");
}

}  // namespace
}  // namespace vkd::npy
