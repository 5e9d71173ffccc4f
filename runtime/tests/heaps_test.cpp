#include "memory/heaps.h"

#include <gtest/gtest.h>

namespace vkd {
namespace {

constexpr VkMemoryPropertyFlags kOnDevice = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                                kCoherent = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                            VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                                kHostCached = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                              VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
using Types = std::vector<uint32_t>;

// Video memory, the host's memory, and a window on the first.
const VkPhysicalDeviceMemoryProperties kSeparate = {
    6,
    {{0, 1},
     {kOnDevice | VK_MEMORY_PROPERTY_PROTECTED_BIT, 0},
     {kOnDevice, 0},
     {kCoherent, 1},
     {kCoherent | kHostCached, 1},
     {kOnDevice | kCoherent, 2}},
    3,
    {{8000, 1}, {16000, 0}, {256, 1}}};

const VkPhysicalDeviceMemoryProperties kUnified = {
    3, {{kOnDevice, 0}, {kOnDevice | kCoherent, 0}, {kOnDevice | kHostCached, 0}}, 1, {{4000, 1}}};

TEST(Heaps, ADiscreteGpuComputesInItsOwnMemory) {
  constexpr auto kGpu = VKD_DEVICE_DISCRETE_GPU;
  EXPECT_EQ(memory_types(kSeparate, kGpu, ~0u, Home::kDevice), (Types{2, 5}));
  EXPECT_EQ(memory_types(kSeparate, kGpu, ~0u, Home::kShared), (Types{2, 5}));
  EXPECT_EQ(memory_types(kSeparate, kGpu, ~0u, Home::kHost), (Types{4, 5}));
  EXPECT_EQ(memory_types(kSeparate, kGpu, 0b1001, Home::kHost), Types{3});
  EXPECT_FALSE(is_mapped(kOnDevice | kHostCached, kGpu, Home::kShared));
  EXPECT_EQ(device_capacity(kSeparate, kGpu), 8256u);
}

TEST(Heaps, AnIntegratedGpuGoesOnIntoTheHostsMemory) {
  constexpr auto kGpu = VKD_DEVICE_INTEGRATED_GPU;
  EXPECT_EQ(memory_types(kSeparate, kGpu, ~0u, Home::kDevice), (Types{2, 5, 0}));
  EXPECT_EQ(device_capacity(kSeparate, kGpu), 24256u);
}

TEST(Heaps, OnlyCachedMemoryIsShared) {
  constexpr auto kGpu = VKD_DEVICE_INTEGRATED_GPU;
  EXPECT_EQ(memory_types(kUnified, kGpu, ~0u, Home::kShared), Types{2});
  EXPECT_EQ(memory_types(kUnified, kGpu, ~0u, Home::kDevice), Types{0});
  EXPECT_TRUE(is_mapped(kOnDevice | kHostCached, kGpu, Home::kShared));
  EXPECT_FALSE(is_mapped(kOnDevice | kCoherent, kGpu, Home::kShared));
  EXPECT_FALSE(is_mapped(kOnDevice | kHostCached, kGpu, Home::kDevice));
}

}  // namespace
}  // namespace vkd
