#include "memory/tensors.h"

#include <gtest/gtest.h>

#include "support.h"

namespace vkd {
namespace {

std::vector<int16_t> row_major(const int16_t* first, std::vector<int64_t> strides) {
  std::vector<int16_t> result(6);
  const vkd_tensor source{sizeof source, VKD_INT16,      3,
                          {2, 1, 3},     strides.data(), const_cast<int16_t*>(first)};
  copy_elements(source, {sizeof source, VKD_INT16, 3, {2, 1, 3}, nullptr, result.data()});
  return result;
}

TEST(Tensors, AreCopiedFromAnyStrides) {
  const int16_t data[] = {0, 1, 2, 3, 4, 5, 6, 7};
  using Values = std::vector<int16_t>;
  EXPECT_EQ(row_major(data, {3, 99, 1}), (Values{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(row_major(data, {1, 0, 2}), (Values{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(row_major(data, {4, 0, 1}), (Values{0, 1, 2, 4, 5, 6}));
  EXPECT_EQ(row_major(data + 2, {0, 0, -1}), (Values{2, 1, 0, 2, 1, 0}));
}

TEST(Tensors, RefuseImpossibleShapes) {
  EXPECT_FAILS(nbytes_of({0, VKD_FLOAT32, 1, {-1}, nullptr, nullptr}), "[-1]");
  EXPECT_FAILS(nbytes_of({0, VKD_FLOAT32, 2, {1LL << 40, 1LL << 40}, nullptr, nullptr}), "shape");
}

TEST(Tensors, HalvesAreReadAsNumbers) {
  const uint16_t half = 0xC100, tiny = 1, brain = 0x3FC0;
  EXPECT_EQ(read_number(VKD_FLOAT16, &half).as_real(), -2.5);
  EXPECT_EQ(read_number(VKD_FLOAT16, &tiny).as_real(), 0x1p-24);
  EXPECT_EQ(read_number(VKD_BFLOAT16, &brain).as_real(), 1.5);
}

}  // namespace
}  // namespace vkd
