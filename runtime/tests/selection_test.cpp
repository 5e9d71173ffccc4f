#include "vulkan/selection.h"

#include <gtest/gtest.h>

#include "support.h"

namespace vkd {
namespace {

const std::vector<DeviceDescription> kDevices = {
    {"llvmpipe (LLVM 15)", "lavapipe", VKD_DEVICE_SOFTWARE, {}},
    {"Intel Graphics", "Mesa", VKD_DEVICE_INTEGRATED_GPU, {}},
    {"GeForce RTX 4090", "NVIDIA", VKD_DEVICE_DISCRETE_GPU, {}},
};

TEST(Devices, RealGpusComeFirst) {
  EXPECT_EQ(choose_device(kDevices, ""), 2u);
  EXPECT_EQ(choose_device({kDevices[0], kDevices[1]}, ""), 1u);
}

TEST(Devices, AreNamedByIndexNameOrDriver) {
  EXPECT_EQ(choose_device(kDevices, "1"), 1u);
  EXPECT_EQ(choose_device(kDevices, "INTEL"), 1u);
  EXPECT_EQ(choose_device(kDevices, "lavapipe"), 0u);
  EXPECT_EQ(choose_device(kDevices, "4090"), 2u);
  EXPECT_FAILS(choose_device(kDevices, "4"),
               "no Vulkan device matches '4'; the devices are 0: llvm");
}

class Targets : public testing::Test {
 protected:
  Targets() {
    table_.variant("future", {{"teleportation", 1, 1}}, {});
    table_.variant("new", {{"subgroupSize", 8, 8}}, {{"driverVersion", 26, INT64_MAX}});
    table_.variant("old", {{"subgroupSize", 4, 8}}, {{"driverVersion", 0, 22}});
    table_.variant(
        "either", {{"subgroupSize", 1, 64}},
        {{"driverVersion", 23, 23}, {"driverVersion", 25, 25}, {"subgroupSize", 16, 16}});
    table_.variant("last", {{"subgroupSize", 1, 64}}, {{"driverVersion", 24, 24}});
    variants_ = table_.finish().variants();
  }

  std::string choose(int64_t subgroup, int64_t version, const char* wanted = "") const {
    const DeviceDescription device{
        "GPU", "", VKD_DEVICE_OTHER, {{"subgroupSize", subgroup}, {"driverVersion", version}}};
    return fitting_variants(*variants_, device, wanted)[0]->target()->str();
  }

  DelegateBuilder table_;
  const Tables<schema::Variant>* variants_;
};

TEST_F(Targets, TheFirstThatFitsAndSuitsIsTaken) {
  EXPECT_EQ(choose(8, 26), "new");
  EXPECT_EQ(choose(8, 22), "old");
  EXPECT_EQ(choose(32, 24), "last");
}

TEST_F(Targets, ConditionsOnOnePropertyAreAlternatives) {
  EXPECT_EQ(choose(16, 23), "either");
  EXPECT_EQ(choose(16, 25), "either");
  EXPECT_EQ(choose(16, 24), "last");
  EXPECT_EQ(choose(32, 23), "last");
}

TEST_F(Targets, IfNoneSuitsTheLastThatFitsIsTaken) { EXPECT_EQ(choose(4, 26), "last"); }

TEST_F(Targets, AForcedOneNeedOnlyFit) {
  EXPECT_EQ(choose(8, 26, "old"), "old");
  EXPECT_FAILS(choose(4, 26, "new"), "GPU cannot run target 'new' (subgroupSize is 4, below 8)");
  EXPECT_FAILS(choose(4, 26, "other"), "no target 'other'; it has future, new, old, either, last");
  EXPECT_FAILS(choose(128, 26), "teleportation is unknown");
}

}  // namespace
}  // namespace vkd
