#include "execute/launch.h"

#include <gtest/gtest.h>

#include "execute/pacer.h"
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

TEST(Grids, AreCutIntoPartsThatCoverEachWorkgroupOnce) {
  for (const uint64_t count : {1u, 1000u, 65535u, 65536u, 4000037u, 2000000000u}) {
    for (const double wanted : {0.0, 1 / 300.0, 0.37, 1.0}) {
      Launch whole;
      whole.grid = fold_grid(count);
      uint64_t next = 0;
      while (next < whole.workgroups()) {
        const Launch part = part_of(whole, next, wanted * static_cast<double>(count));
        const auto [x, y] = part.first;
        ASSERT_EQ(uint64_t{y} * part.grid[0] + x, next);
        ASSERT_LE(std::max(x + part.grid[0], y + part.grid[1]), 65535u);
        next += part.workgroups();
      }
      EXPECT_LE(next, count <= 65535 ? count : count + 2 * whole.grid[1]);
    }
  }
}

}  // namespace
}  // namespace vkd
