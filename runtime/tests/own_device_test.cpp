// Modules on a device that the application opened.
#include "application.h"
#include "faulty_vulkan.h"

namespace vkd {
namespace {

TEST_F(OwnDevice, AFrameNeverVisitsTheHost) {
  const Module module = load(options_);
  const Buffer results(device_, 256, Home::kHost);
  bool flip = true;
  const vkd_tensor flag = tensor_of(&flip, {}, VKD_BOOL);
  for (const int64_t rows : {3, 3, 1}) {
    // A new buffer each time, which may well get the handle of the last.
    const Buffer frame(device_, 128, Home::kDevice);
    const auto value = static_cast<float>(2 * pools_.size() + 2);
    submit_fill(frame, value);
    vkd_tensor input = in(frame, 20, {rows, 4}), output = in(results, 36);
    ASSERT_EQ(run(module.get(), "forward", {&input, &flag}, &output), VKD_OK) << vkd_last_error();
    EXPECT_EQ(std::tie(output.rank, output.shape[0]), std::make_tuple(2u, rows));
    for (int64_t row = 0; row < rows; ++row) {
      EXPECT_EQ(row_at(results, 36 + 16 * static_cast<uint64_t>(row)), forwarded(value, 1)[0]);
    }
  }
  EXPECT_GT(info_about(module).dispatches, 0u);
}

TEST_F(OwnDevice, OneBufferCanBeInputAndOutput) {
  const Module module = load(options_);
  const Buffer buffer(device_, 16, Home::kHost);
  submit_fill(buffer, 3);
  vkd_tensor tensor = in(buffer, 0, {4});
  for (const float expected : {4.f, 8.f}) {
    ASSERT_EQ(run(module.get(), "accumulate", {&tensor}, &tensor), VKD_OK) << vkd_last_error();
    EXPECT_EQ(row_at(buffer, 0)[3], expected);
  }
}

TEST_F(OwnDevice, AWrongBufferIsRefusedBeforeAnythingRuns) {
  const Module module = load(options_);
  const Buffer buffer(device_, 32, Home::kHost);
  Row total{};
  const auto refuses = [](const Module& it, vkd_tensor input, vkd_tensor output, const char* why) {
    EXPECT_EQ(run(it.get(), "accumulate", {&input}, &output), VKD_INVALID_ARGUMENT);
    EXPECT_TRUE(error_says(why)) << vkd_last_error();
  };
  const vkd_tensor good = in(buffer, 0, {4});
  vkd_tensor both = good, strided = good;
  const int64_t stride = 2;
  both.data = total.data();
  strided.strides = &stride;
  refuses(module, in(buffer, 20, {4}), good, "input 'x' is in a buffer, of 32 bytes, and needs 16");
  refuses(module, good, in(buffer, UINT64_MAX), "output 'output_0' is in a buffer, of 32 bytes");
  refuses(module, both, good, "and has data too");
  refuses(module, strided, good, "with the strides [1]");
  refuses(load(), good, good, "loaded with vulkan_device");
  EXPECT_EQ(info_about(module).dispatches, 0u);
}

TEST_F(OwnDevice, OnlyEnabledFeaturesCount) {
  ASSERT_TRUE(device_.has_addresses);
  EXPECT_EQ(property("bufferDeviceAddress"), 0);
  options_.target = "lavapipe26";
  EXPECT_NE(load_error().find("bufferDeviceAddress is 0"), std::string::npos);

  auto features = blank<VkPhysicalDeviceBufferDeviceAddressFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES);
  features.bufferDeviceAddress = VK_TRUE;
  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = &features;
  lent_.create_info = &info;
  std::vector<Row> result(1);
  EXPECT_EQ(forward(load(options_).get(), 6, result), VKD_OK);
  EXPECT_EQ(result, forwarded(6, 1));

  options_.target = nullptr;
  lent_.api_version = VK_API_VERSION_1_1;
  EXPECT_EQ(property("bufferDeviceAddress"), 0);
  EXPECT_STREQ(info_about(load(options_)).target, "portable");
}

TEST_F(OwnDevice, AWrongDescriptionIsRefused) {
  lent_.queue_family = 99;
  EXPECT_NE(load_error().find("queue family"), std::string::npos);
  lent_.api_version = VK_API_VERSION_1_0;
  EXPECT_NE(load_error().find("at least Vulkan 1.1"), std::string::npos);
  lent_.lock_queue = [](void*) {};
  EXPECT_NE(load_error().find("or neither"), std::string::npos);
  lent_.queue = nullptr;
  EXPECT_NE(load_error().find("its queue"), std::string::npos);
}

TEST_F(OwnDevice, EachSubmissionHoldsTheQueuesLock) {
  struct Lock {
    bool is_held;
    uint64_t count;
  } lock{};
  lent_.user = &lock;
  lent_.lock_queue = [](void* it) {
    EXPECT_FALSE(std::exchange(static_cast<Lock*>(it)->is_held, true));
  };
  lent_.unlock_queue = [](void* it) {
    static_cast<Lock*>(it)->count += std::exchange(static_cast<Lock*>(it)->is_held, false);
  };
  const Module module = load(options_);
  Row total{};
  EXPECT_EQ(accumulate(module.get(), {}, total), VKD_OK);
  EXPECT_GT(lock.count, 0u);
  EXPECT_EQ(lock.count, info_about(module).submissions);
}

TEST_F(OwnDevice, AFailedRunIsDoneWithItsBuffers) {
  FaultyVulkan vulkan(open_loader());
  options_.get_instance_proc_addr = reinterpret_cast<void (*)()>(FaultyVulkan::find);
  Module module = load(options_);
  Row x{1, 2, 3, 4};
  const vkd_tensor input = tensor_of(x.data(), {4});
  const auto run_into_new_buffer = [&] {
    const Buffer buffer(device_, 16, Home::kHost);
    vkd_tensor output = in(buffer, 0);
    const vkd_status status = run(module.get(), "accumulate", {&input}, &output);
    return std::pair(status, row_at(buffer, 0)[0]);
  };
  EXPECT_EQ(run_into_new_buffer(), std::pair(VKD_OK, 2.f));
  const size_t before = vulkan.calls.size();
  EXPECT_EQ(run_into_new_buffer(), std::pair(VKD_OK, 3.f));
  ASSERT_EQ(vulkan.calls.back(), "WaitForFences");
  vulkan.fail_call(2 * vulkan.calls.size() - before - 1, VK_ERROR_OUT_OF_HOST_MEMORY);
  EXPECT_EQ(run_into_new_buffer(), std::pair(VKD_OUT_OF_MEMORY, 4.f));
  module.reset();
  EXPECT_TRUE(vulkan.handles.empty());
}

}  // namespace
}  // namespace vkd
