// Software drivers run dispatches one after another, so only these tests see a missing barrier.
#include "execute/barriers.h"

#include <gtest/gtest.h>

#include <random>

namespace vkd {
namespace {

// The tracker only compares buffers' addresses.
const char kMemory[2] = {};
const auto* const kArena = reinterpret_cast<const Buffer*>(&kMemory[0]);
const auto* const kOther = reinterpret_cast<const Buffer*>(&kMemory[1]);

Access reads(uint64_t offset, uint64_t nbytes) { return {{kArena, offset, nbytes}, false}; }
Access writes(uint64_t offset, uint64_t nbytes) { return {{kArena, offset, nbytes}, true}; }

bool needs_barrier(const Access& first, const Access& second) {
  BarrierTracker tracker;
  EXPECT_FALSE(tracker.admit({first}));
  return tracker.admit({second});
}

TEST(Barriers, EachHazardWaits) {
  EXPECT_TRUE(needs_barrier(writes(0, 16), reads(0, 16)));
  EXPECT_TRUE(needs_barrier(reads(0, 16), writes(0, 16)));
  EXPECT_TRUE(needs_barrier(writes(0, 16), writes(0, 16)));
  EXPECT_FALSE(needs_barrier(reads(0, 16), reads(0, 16)));
}

TEST(Barriers, OneSharedByteIsEnough) {
  EXPECT_TRUE(needs_barrier(writes(0, 17), reads(16, 16)));
  EXPECT_FALSE(needs_barrier(writes(0, 16), reads(16, 16)));
  EXPECT_FALSE(needs_barrier(writes(16, 16), reads(0, 16)));
  EXPECT_FALSE(needs_barrier(writes(0, 16), reads(8, 0)));
}

TEST(Barriers, BuffersAreIndependent) {
  EXPECT_FALSE(needs_barrier(writes(0, 16), {{kOther, 0, 16}, true}));
}

TEST(Barriers, ACommandInPlaceDoesNotWaitForItself) {
  EXPECT_FALSE(BarrierTracker().admit({reads(0, 16), writes(0, 16)}));
}

TEST(Barriers, IndependentBranchesShareOneBarrier) {
  BarrierTracker tracker;
  EXPECT_FALSE(tracker.admit({writes(0, 16)}));
  EXPECT_TRUE(tracker.admit({reads(0, 16), writes(16, 16)}));
  EXPECT_FALSE(tracker.admit({reads(0, 16), writes(32, 16)}));
  // A hazard with a command that is not the last one counts too.
  EXPECT_TRUE(tracker.admit({reads(16, 16), writes(48, 16)}));
  EXPECT_FALSE(tracker.admit({reads(32, 16)}));
}

TEST(Barriers, EndlessIndependentCommandsGetAFew) {
  BarrierTracker tracker;
  int barriers = 0;
  for (uint64_t i = 0; i < 2000; ++i) barriers += tracker.admit({writes(i, 1)});
  EXPECT_EQ(barriers, 3);
}

TEST(Barriers, AgreeWithAModelOfEachByte) {
  std::mt19937 random(1);
  BarrierTracker tracker;
  uint64_t read = 0, written = 0;  // a bit per byte, since the last barrier
  int barriers = 0;
  for (int step = 0; step < 20000; ++step) {
    std::vector<Access> command;
    uint64_t now_read = 0, now_written = 0;
    for (auto count = 1 + random() % 3; count > 0; --count) {
      const uint64_t offset = random() % 56, nbytes = random() % 8;
      const bool is_write = random() % 3 == 0;
      command.push_back({{kArena, offset, nbytes}, is_write});
      (is_write ? now_written : now_read) |= ((uint64_t{1} << nbytes) - 1) << offset;
    }
    const bool hazard = (now_written & (read | written)) || (now_read & written);
    ASSERT_EQ(tracker.admit(command), hazard) << "at step " << step;
    read = (hazard ? 0 : read) | now_read;
    written = (hazard ? 0 : written) | now_written;
    barriers += hazard;
  }
  EXPECT_GT(barriers, 2000);
  EXPECT_LT(barriers, 18000);
}

}  // namespace
}  // namespace vkd
