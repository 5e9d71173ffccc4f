// The ways to load: from a descriptor, with progress, beside other modules, and with checks.
#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "exercise.h"
#include "faulty_vulkan.h"
#include "null_vulkan.h"
#include "saved_program.h"

namespace vkd {
namespace {

// On the null driver, its trials pass whatever the results are.
const std::string kTargetsSeed = kRoot / "runtime/fuzz/seeds/program/targets.vkd";

vkd_load_options thorough_options(const char* device) {
  vkd_load_options options = exercise_options(FaultyVulkan::find, device);
  options.tune = 1;
  options.max_submission_ms = 1;
  return options;
}

TEST(Descriptors, GiveAProgramFromInsideAnArchive) {
  const std::string program = contents_of(kSavedProgram), path = testing::TempDir() + "vkd archive";
  std::ofstream(path, std::ios::binary) << "before " << program << " after";
  const int descriptor = open(path.c_str(), O_RDONLY);
  unlink(path.c_str());
  const vkd_load_options options = strict_options();
  vkd_module* module = nullptr;
  const auto status_of = [&](int from, uint64_t offset, uint64_t nbytes) {
    return vkd_load_descriptor(from, offset, nbytes, &options, &module);
  };
  EXPECT_EQ(status_of(descriptor, 6, program.size()), VKD_INVALID_PROGRAM);
  EXPECT_EQ(status_of(descriptor, 7, program.size() - 1), VKD_INVALID_PROGRAM);
  EXPECT_EQ(status_of(descriptor, 1 << 30, program.size()), VKD_IO_ERROR);
  EXPECT_TRUE(error_says("the file ends before the given length")) << vkd_last_error();
  EXPECT_EQ(status_of(descriptor, 7, UINT64_MAX), VKD_INVALID_ARGUMENT);
  EXPECT_EQ(status_of(-1, 7, program.size()), VKD_INVALID_ARGUMENT);
  ASSERT_EQ(status_of(descriptor, 7, program.size()), VKD_OK) << vkd_last_error();
  const Module loaded(module, vkd_destroy);
  EXPECT_EQ(lseek(descriptor, 0, SEEK_CUR), 0);
  close(descriptor);
  Row total{};
  EXPECT_EQ(accumulate(module, {1, 2, 3, 4}, total), VKD_OK);
  EXPECT_EQ(total, (Row{2, 3, 4, 5}));
  EXPECT_EQ(status_of(descriptor, 7, program.size()), VKD_IO_ERROR);
}

TEST(Sharing, ModulesOnAllThreadsHaveOneDeviceUntilItFails) {
  FaultyVulkan vulkan(open_loader());
  vkd_load_options options = strict_options();
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(FaultyVulkan::find);
  options.self_check = VKD_ON;
  Module first = load(options, kLayerProgram);
  const auto devices_opened = [&] {
    return std::count(vulkan.calls.begin(), vulkan.calls.end(), "CreateDevice");
  };
  std::vector<std::thread> threads;
  for (const float value : {1.f, 2.f, 3.f}) {
    threads.emplace_back([&, value] {
      const Module module = load(options, kLayerProgram);
      for (int call = 0; call < 20; ++call) {
        Row y{};
        EXPECT_EQ(layer(module.get(), {value, 0, 0, 0}, y, vkd_submit), VKD_OK);
        EXPECT_EQ(vkd_wait(module.get()), VKD_OK);
        EXPECT_EQ(y, (Row{2 * value + 1, 1, 1, 1}));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(devices_opened(), 1);

  Row y{};
  vulkan.fail_call(0, VK_ERROR_DEVICE_LOST);
  EXPECT_EQ(layer(first.get(), {}, y), VKD_DEVICE_ERROR);
  vulkan.recover();
  EXPECT_EQ(layer(load(options, kLayerProgram).get(), {}, y), VKD_OK);
  EXPECT_EQ(devices_opened(), 2);
  first.reset();
  EXPECT_TRUE(vulkan.handles.empty());
}

TEST(NullFaults, ALoadCanBeCancelledAtEachReport) {
  struct Reports {
    size_t allowed;
    std::vector<double> fractions;
  };
  for (size_t allowed = 0;; ++allowed) {
    const FaultyVulkan vulkan(null_vulkan);
    Reports reports{allowed, {}};
    vkd_load_options options = thorough_options(kNullDevices[allowed % 2]);
    options.user = &reports;
    options.on_progress = [](void* user, double fraction) -> int {
      Reports& all = *static_cast<Reports*>(user);
      all.fractions.push_back(fraction);
      return all.fractions.size() > all.allowed;
    };
    vkd_module* module = nullptr;
    const vkd_status status = vkd_load_file(kTargetsSeed.c_str(), &options, &module);
    vkd_destroy(module);
    ASSERT_TRUE(vulkan.handles.empty());
    ASSERT_TRUE(std::is_sorted(reports.fractions.begin(), reports.fractions.end()));
    ASSERT_EQ(status, reports.fractions.size() > allowed ? VKD_CANCELLED : VKD_OK);
    if (status == VKD_CANCELLED) continue;
    EXPECT_GT(allowed, 10u);
    EXPECT_EQ(std::pair(reports.fractions.front(), reports.fractions.back()), std::pair(0.0, 1.0));
    return;
  }
}

// Here a fault need not fail the load, since another target or a new device may do.
TEST(NullFaults, CheckingTuningAndPacingSurviveEachAndLeakNothing) {
  constexpr VkResult kResults[] = {VK_ERROR_OUT_OF_HOST_MEMORY, VK_ERROR_DEVICE_LOST,
                                   VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_UNKNOWN};
  size_t survived = 0, refused = 0;
  for (size_t call = 0;; call += is_thorough() ? 1 : 1 + call / 60 * 2) {
    FaultyVulkan vulkan(null_vulkan);
    vulkan.fail_call(call, kResults[(survived + refused) % 4]);
    const vkd_load_options options = thorough_options(kNullDevices[call % 2]);
    vkd_module* module = nullptr;
    const auto judge = [&](vkd_status status) {
      EXPECT_TRUE(status == VKD_OK || status == VKD_OUT_OF_MEMORY || status == VKD_DEVICE_ERROR)
          << call << ", " << vulkan.failed << ": " << vkd_last_error();
    };
    judge(vkd_load_file(kTargetsSeed.c_str(), &options, &module));
    ++(module ? survived : refused);
    if (module) exercise(module, false, judge);
    vkd_destroy(module);
    ASSERT_TRUE(vulkan.handles.empty()) << call << ", " << vulkan.failed;
    if (vulkan.failed.empty()) break;
  }
  EXPECT_GT(std::min(survived, refused), 10u);
}

}  // namespace
}  // namespace vkd
