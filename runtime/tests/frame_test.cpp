// What fits a run into an application's frame: no waits and no copies.
#include "application.h"
#include "faulty_vulkan.h"
#include "vulkan/submissions.h"

namespace vkd {
namespace {

vkd_status submit_sum(vkd_module* module, Row x, Row& total, vkd_call call = sized<vkd_call>()) {
  vkd_tensor input = tensor_of(x.data(), {4}), output = tensor_of(total.data(), {4});
  return run(module, "accumulate", {&input}, &output, call, vkd_submit);
}

vkd_port_info port_info(const Module& module, decltype(&vkd_get_input_info) ask) {
  auto info = sized<vkd_port_info>();
  EXPECT_EQ(ask(module.get(), 0, 0, &info), VKD_OK);
  return info;
}

TEST(Submitted, ARunEndsWhenItIsPolledAwaitedOrFollowed) {
  const Module module = load();
  Row polled{}, awaited{}, followed{}, last{};
  ASSERT_EQ(submit_sum(module.get(), {1, 0, 0, 0}, polled), VKD_OK) << vkd_last_error();
  EXPECT_EQ(polled, Row{});
  for (int is_done = 0; !is_done;) ASSERT_EQ(vkd_poll(module.get(), &is_done), VKD_OK);
  EXPECT_EQ(polled, (Row{2, 1, 1, 1}));
  ASSERT_EQ(submit_sum(module.get(), {0, 1, 0, 0}, awaited), VKD_OK);
  ASSERT_EQ(vkd_wait(module.get()), VKD_OK);
  EXPECT_EQ(awaited, (Row{2, 2, 1, 1}));
  ASSERT_EQ(submit_sum(module.get(), {0, 0, 1, 0}, followed), VKD_OK);
  ASSERT_EQ(submit_sum(module.get(), {0, 0, 0, 1}, last), VKD_OK);
  EXPECT_EQ(followed, (Row{2, 2, 2, 1}));
  ASSERT_EQ(vkd_reset(module.get()), VKD_OK);
  EXPECT_EQ(last, (Row{2, 2, 2, 2}));
  EXPECT_EQ(vkd_wait(module.get()), VKD_OK);
  EXPECT_EQ(submit_sum(module.get(), {}, last), VKD_OK);  // and the module is freed meanwhile
}

TEST(Submitted, NeitherSubmittingNorPollingWaits) {
  FaultyVulkan vulkan(open_loader());
  vkd_load_options options = strict_options();
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(FaultyVulkan::find);
  const Module module = load(options);
  vulkan.fail_call(0, VK_TIMEOUT);
  vulkan.stays_stuck = true;
  Row total{};
  int is_done = 1;
  ASSERT_EQ(submit_sum(module.get(), {1, 2, 3, 4}, total), VKD_OK);
  ASSERT_EQ(vkd_poll(module.get(), &is_done), VKD_OK);
  EXPECT_EQ(std::pair(is_done, vulkan.failed), std::pair(0, std::string()));
  vulkan.recover();
  ASSERT_EQ(vkd_wait(module.get()), VKD_OK);
  EXPECT_EQ(total, (Row{2, 3, 4, 5}));
}

TEST(SharedMemory, PortsAreFilledAndReadWhereShadersUseThem) {
  const Module module = load(strict_options(), kLayerProgram);
  auto* const x = static_cast<Row*>(port_info(module, vkd_get_input_info).memory);
  auto* const y = static_cast<Row*>(port_info(module, vkd_get_output_info).memory);
  if (info_about(module).device->type == VKD_DEVICE_DISCRETE_GPU) {
    EXPECT_FALSE(x || y);
    return;
  }
  ASSERT_TRUE(x && y);
  std::fill_n(x, 64, Row{1, 2, 3, 4});
  vkd_tensor input = tensor_of(x, {64, 4}), output = tensor_of(y, {64, 4});
  ASSERT_EQ(run(module.get(), "forward", {&input}, &output), VKD_OK) << vkd_last_error();
  EXPECT_EQ(std::count(y, y + 64, Row{3, 5, 7, 9}), 64);
  EXPECT_EQ(std::count(x, x + 64, Row{1, 2, 3, 4}), 64);
  const int64_t transposed[] = {1, 64};
  input.strides = transposed;
  EXPECT_EQ(run(module.get(), "forward", {&input}, &output), VKD_INVALID_ARGUMENT);
  EXPECT_TRUE(error_says("dense in its dim_order")) << vkd_last_error();
  EXPECT_EQ(info_about(module).copied_bytes, 0u);
}

class Frames : public OwnDevice {
 protected:
  static vkd_tensor rows_in(const Buffer& buffer, uint64_t offset, uint64_t id = 0) {
    vkd_tensor tensor = in(buffer, offset, {2, 4});
    tensor.buffer_usage =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT;
    tensor.buffer_id = id;
    return tensor;
  }

  Owned<VkSemaphore> semaphore() {
    return device_.create(function<PFN_vkCreateSemaphore>("vkCreateSemaphore"),
                          function<PFN_vkDestroySemaphore>("vkDestroySemaphore"),
                          blank<VkSemaphoreCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO),
                          "create a semaphore");
  }

  // The validation layer objects if nothing is to signal it.
  void await(const vkd_semaphore& signalled) {
    Submissions submissions(device_);
    Semaphores waits, none;
    waits.assign(&signalled, 1);
    submissions.submit({}, waits, none);
    Interruption never;
    submissions.wait(never);
  }
};

TEST_F(Frames, BuffersThatTakeTurnsAreUsedInPlaceAndReplayed) {
  const Module module = load(options_, kLayerProgram);
  const uint64_t needed = port_info(module, vkd_get_input_info).in_place_usage;
  const Buffer even(device_, 32, Home::kDevice), odd(device_, 32, Home::kDevice);
  const Buffer results(device_, 512, Home::kHost);
  ASSERT_TRUE(needed != 0 && (rows_in(even, 0).buffer_usage & needed) == needed);
  uint64_t recordings = 0;
  for (uint64_t frame = 0; frame < 6; ++frame) {
    const auto value = static_cast<float>(frame);
    submit_fill(frame % 2 ? odd : even, value);
    vkd_tensor input = rows_in(frame % 2 ? odd : even, 0, 1 + frame % 2);
    vkd_tensor output = rows_in(results, 256, 3);
    ASSERT_EQ(run(module.get(), "forward", {&input}, &output), VKD_OK) << vkd_last_error();
    EXPECT_EQ(row_at(results, 256 + 16)[3], 2 * value + 1);
    if (frame == 1) recordings = info_about(module).recordings;
  }
  EXPECT_EQ(info_about(module).recordings, recordings);
  EXPECT_EQ(info_about(module).copied_bytes, 0u);
}

TEST_F(Frames, WhatCannotBeInPlaceIsCopied) {
  const Module module = load(options_, kLayerProgram);
  const Buffer buffer(device_, 1024, Home::kHost);
  const auto copied = [&](vkd_tensor input, vkd_tensor output) {
    const uint64_t before = info_about(module).copied_bytes;
    submit_fill(buffer, 3);
    EXPECT_EQ(run(module.get(), "forward", {&input}, &output), VKD_OK) << vkd_last_error();
    EXPECT_EQ(row_at(buffer, output.buffer_offset + 16), (Row{7, 7, 7, 7}));
    return info_about(module).copied_bytes - before;
  };
  EXPECT_EQ(copied(rows_in(buffer, 0), rows_in(buffer, 256)), 0u);
  EXPECT_EQ(copied(rows_in(buffer, 16), rows_in(buffer, 256)), 32u);
  EXPECT_EQ(copied(rows_in(buffer, 256), rows_in(buffer, 256)), 32u);
  EXPECT_EQ(copied(in(buffer, 0, {2, 4}), rows_in(buffer, 260)), 64u);
}

TEST_F(Frames, SemaphoresAreUsedEvenByACallThatFails) {
  const Module module = load(options_, kLayerProgram);
  const Buffer frame(device_, 32, Home::kDevice), results(device_, 32, Home::kHost);
  const Owned<VkSemaphore> filled = semaphore(), computed = semaphore();
  const vkd_semaphore before{reinterpret_cast<uint64_t>(*filled), 0};
  const vkd_semaphore after{reinterpret_cast<uint64_t>(*computed), 0};
  auto call = sized<vkd_call>();
  call.wait_semaphores = &before;
  call.signal_semaphores = &after;
  call.wait_count = call.signal_count = 1;
  vkd_tensor input = rows_in(frame, 0), output = rows_in(results, 0);
  float value = 0;
  for (const auto start : {vkd_submit, vkd_run}) {
    for (const int32_t dtype : {VKD_INT32, VKD_FLOAT32}) {
      submit_fill(frame, ++value, *filled);
      input.dtype = dtype;
      EXPECT_EQ(run(module.get(), "forward", {&input}, &output, call, start),
                dtype == VKD_INT32 ? VKD_INVALID_INPUT : VKD_OK);
      await(after);
    }
    EXPECT_EQ(row_at(results, 16)[0], 2 * value + 1);
  }
  EXPECT_EQ(run(load().get(), "accumulate", {&input}, &output, call), VKD_INVALID_ARGUMENT);
  EXPECT_TRUE(error_says("semaphores need a module that was loaded with vulkan_device"));
}

}  // namespace
}  // namespace vkd
