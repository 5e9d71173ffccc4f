#include "npy.h"

#include <gtest/gtest.h>

#include "support.h"

namespace vkd::npy {
namespace {

const Array kArray{VKD_INT16, {3, 1}, {}, "aabbcc"};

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
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_NE(failure_of([&] { parse(file.substr(0, size)); }), "") << size;
  }
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_FAILS(parse(with("<i2", "<U2")), "dtype '<U2'");
  EXPECT_FAILS(parse(with("(3, ", "(-3,")), "shape");
  EXPECT_FAILS(parse(with("(3, ", "(4, ")), "6 bytes of data, and its shape needs 8");
  EXPECT_FAILS(parse(with("descr", "other")), "no 'descr'");
}

}  // namespace
}  // namespace vkd::npy
