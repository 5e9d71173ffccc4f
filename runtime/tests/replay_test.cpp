// A run replays what is recorded, and allocates nothing. Drivers do, so callers are told apart.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

#include "vkdelegate.h"

namespace {
thread_local int runtime_allocations = 0;
}

__attribute__((visibility("default"), noinline)) void* operator new(size_t nbytes) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) && std::strstr(caller.dli_fname, "libvkdeleg")) {
    ++runtime_allocations;
  }
  if (void* memory = std::malloc(nbytes)) return memory;
  throw std::bad_alloc();
}
// AddressSanitizer has one of its own, whose memory the deletes here could not free.
__attribute__((visibility("default"))) void* operator new(size_t nbytes,
                                                          const std::nothrow_t&) noexcept {
  return std::malloc(nbytes);
}
__attribute__((noinline)) void operator delete(void* memory) noexcept { std::free(memory); }
__attribute__((noinline)) void operator delete(void* memory, size_t) noexcept { std::free(memory); }

TEST(Replay, RecordsAndAllocatesNothing) {
  vkd_module* module;
  ASSERT_EQ(vkd_load_file(VKD_SAVED_PROGRAM, nullptr, &module), VKD_OK) << vkd_last_error();
  ASSERT_GT(runtime_allocations, 0) << "allocations are not being counted";

  float x[4] = {1, 2, 3, 4}, total[4];
  vkd_tensor input{sizeof input, VKD_FLOAT32, 1, {4}, nullptr, x, 0, 0, 0, 0, 0}, output = input;
  output.data = total;
  vkd_tensor* tensors[] = {&input, &output};
  vkd_call call{};
  call.struct_size = sizeof call;
  call.inputs = &tensors[0];
  call.outputs = &tensors[1];
  call.input_count = call.output_count = 1;
  ASSERT_EQ(vkd_find_method(module, "accumulate", &call.method), VKD_OK);
  ASSERT_EQ(vkd_run(module, &call), VKD_OK);

  vkd_module_info before{}, after{};
  before.struct_size = after.struct_size = sizeof before;
  ASSERT_EQ(vkd_get_module_info(module, &before), VKD_OK);
  runtime_allocations = 0;
  for (int run = 0; run < 9; ++run) ASSERT_EQ(vkd_run(module, &call), VKD_OK);
  ASSERT_EQ(vkd_submit(module, &call), VKD_OK);
  ASSERT_EQ(vkd_wait(module), VKD_OK);
  EXPECT_EQ(runtime_allocations, 0);
  ASSERT_EQ(vkd_get_module_info(module, &after), VKD_OK);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.recordings, before.recordings);
  EXPECT_EQ(after.dispatches, 11 * before.dispatches);
  EXPECT_EQ(total[3], 45);
  vkd_destroy(module);
}
