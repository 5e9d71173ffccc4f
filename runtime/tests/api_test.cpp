// Threads, callbacks and repeated use, through the C API.
#include <future>

#include "faulty_vulkan.h"
#include "saved_program.h"

namespace vkd {
namespace {

constexpr int kThreads = 4, kCalls = 200;

void on_threads(const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  for (int i = 0; i < kThreads; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (std::future<void>& thread : threads) thread.get();
}

TEST(Threads, TakeTurnsOnOneModule) {
  const Module module = load();
  on_threads([&](int thread) {
    Row own{}, total{};
    own[thread] = 1;
    for (int call = 1; call <= kCalls; ++call) {
      ASSERT_EQ(accumulate(module.get(), own, total), VKD_OK);
      ASSERT_EQ(total[thread], 1 + call);
    }
  });
  EXPECT_GE(info_about(module).dispatches, uint64_t{kThreads * kCalls});
}

TEST(Threads, LoadAndRunModulesOfTheirOwn) {
  on_threads([](int thread) {
    const Module module = load();
    for (int call = 0; call < kCalls; ++call) {
      const auto value = static_cast<float>(thread * kCalls + call);
      std::vector<Row> result(1 + call / 150);
      ASSERT_EQ(forward(module.get(), value, result), VKD_OK);
      ASSERT_EQ(result, forwarded(value, result.size()));
    }
    EXPECT_GT(info_about(module).dispatches, uint64_t{kCalls});
  });
}

TEST(Threads, HaveErrorsOfTheirOwn) {
  EXPECT_EQ(vkd_reset(nullptr), VKD_INVALID_ARGUMENT);
  on_threads([](int) {
    EXPECT_STREQ(vkd_last_error(), "");
    EXPECT_EQ(vkd_list_devices(nullptr, nullptr), VKD_INVALID_ARGUMENT);
  });
  EXPECT_STREQ(vkd_last_error(), "module is NULL");
}

TEST(Callbacks, ThatUseTheirModuleOrThrowGiveAnError) {
  const Module module = load();
  Row total{};
  auto call = sized<vkd_call>();
  call.user = module.get();
  call.on_dispatch = [](void* user, const vkd_dispatch_time*) {
    EXPECT_EQ(vkd_reset(static_cast<vkd_module*>(user)), VKD_INVALID_ARGUMENT);
    EXPECT_TRUE(error_says("may not use the module"));
    throw 1;
  };
  EXPECT_EQ(accumulate(module.get(), {}, total, call), VKD_INTERNAL_ERROR);
  EXPECT_EQ(accumulate(module.get(), {1, 0, 0, 0}, total), VKD_OK);
  EXPECT_EQ(total, (Row{2, 1, 1, 1}));
}

TEST(Outputs, OfAWrongShapeAreRefusedBeforeTheStateChanges) {
  const Module module = load();
  Row x{1, 2, 3, 4}, total{};
  vkd_tensor input = tensor_of(x.data(), {4}), output = tensor_of(total.data(), {3});
  EXPECT_EQ(run(module.get(), "accumulate", {&input}, &output), VKD_INVALID_ARGUMENT);
  EXPECT_STREQ(vkd_last_error(), "output 0 needs room for float32 of shape [4]");
  EXPECT_EQ(accumulate(module.get(), {}, total), VKD_OK);
  EXPECT_EQ(total, (Row{1, 1, 1, 1}));
}

TEST(Handles, DoNotGrowWithRuns) {
  FaultyVulkan vulkan(open_loader());
  vkd_load_options options = strict_options();
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(FaultyVulkan::find);
  Module module = load(options);
  decltype(vulkan.handles) handles;
  // The sizes change, so that commands are recorded again.
  for (int call = 0; call < (is_thorough() ? 10'000 : 30); ++call) {
    std::vector<Row> result(1 + call % 3);
    ASSERT_EQ(forward(module.get(), 2, result), VKD_OK);
    ASSERT_EQ(result, forwarded(2, result.size()));
    if (call == 2) handles = vulkan.handles;
    if (call % 3 == 2) ASSERT_EQ(vulkan.handles, handles);
  }
  EXPECT_GT(handles.size(), 8u);
  module.reset();
  EXPECT_TRUE(vulkan.handles.empty());
}

}  // namespace
}  // namespace vkd
