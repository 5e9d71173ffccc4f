#include "execute/launch.h"

#include <gtest/gtest.h>

#include "support.h"

namespace vkd {
namespace {

TEST(Grids, AreFoldedWithLittleToSpare) {
  for (const uint64_t count : {1u, 65535u, 65536u, 131071u, 4000037u, 2147483647u}) {
    const auto [x, y] = fold_grid(count);
    EXPECT_LE(std::max(x, y), 65535u);
    EXPECT_GE(uint64_t{x} * y, count);
    EXPECT_LT(uint64_t{x} * y, count + y);
  }
  EXPECT_FAILS(fold_grid(uint64_t{1} << 31), "too large");
}

}  // namespace
}  // namespace vkd
