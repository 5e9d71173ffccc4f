// Fails each Vulkan call in turn. AddressSanitizer and the driver below watch what is then freed.
#include "exercise.h"
#include "faulty_vulkan.h"
#include "null_vulkan.h"
#include "saved_program.h"

namespace vkd {
namespace {

struct Fault {
  VkResult result;
  vkd_status status;
  const char* words;
};

constexpr Fault kFaults[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, VKD_OUT_OF_MEMORY, "out of host memory"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, VKD_OUT_OF_MEMORY, "out of device memory"},
    {VK_ERROR_DEVICE_LOST, VKD_DEVICE_ERROR, "the device was lost"},
    {VK_TIMEOUT, VKD_DEVICE_ERROR, "timed out"},
    {VK_INCOMPLETE, VKD_DEVICE_ERROR, "VK_INCOMPLETE"},
    {VK_PIPELINE_COMPILE_REQUIRED_EXT, VKD_DEVICE_ERROR, "VkResult 1000297000"},
    {kEmptySuccess, VKD_DEVICE_ERROR, "returned null"},
};

bool starts_with(const std::string& name, const char* start) { return name.rfind(start, 0) == 0; }

// Whether the fault must make a call of this function fail.
bool applies(const Fault& fault, const std::string& function) {
  if (fault.result == VK_TIMEOUT) return function == "WaitForFences";
  if (fault.result == kEmptySuccess) {
    return starts_with(function, "Create") || starts_with(function, "Allocate") ||
           function == "MapMemory";
  }
  // A list is asked for again, and polling is followed by a wait.
  return fault.result < 0 || !(starts_with(function, "Enumerate") || function == "GetFenceStatus");
}

using OnStatus = std::function<void(vkd_status)>;
// Does its work on a module, and passes on the status of each call.
using Use = std::function<void(vkd_module*, const OnStatus&)>;

struct Scenario {
  PFN_vkGetInstanceProcAddr driver;
  std::string path;
  const char* device;
  Use use;
};

// Gives the calls that were made. `fault` is null for none, or else for the last of `before`.
std::vector<std::string> play(const Scenario& scenario, const std::vector<std::string>& before,
                              const Fault* fault) {
  FaultyVulkan vulkan(scenario.driver);
  vkd_load_options options = exercise_options(FaultyVulkan::find, scenario.device);
  options.log = strict_options().log;
  if (fault) {
    const auto earlier = std::count(before.begin(), before.end() - 1, before.back());
    vulkan.fail_call(before.back(), static_cast<size_t>(earlier), fault->result);
  }
  if (fault && fault->result == VK_TIMEOUT) options.timeout_ms = 1;

  int failures = 0;
  const OnStatus judge = [&](vkd_status status) {
    if (status == VKD_OK) return;
    ASSERT_TRUE(fault) << vkd_last_error();
    if (failures++ == 0) {
      EXPECT_EQ(status, fault->status) << vulkan.failed << ": " << vkd_last_error();
      EXPECT_TRUE(error_says(fault->words)) << vulkan.failed << ": " << vkd_last_error();
    } else {
      EXPECT_EQ(fault->status, VKD_DEVICE_ERROR) << "it has not recovered: " << vkd_last_error();
    }
  };
  vkd_module* module = nullptr;
  judge(vkd_load_file(scenario.path.c_str(), &options, &module));
  if (module) {
    scenario.use(module, [&](vkd_status status) {
      judge(status);
      EXPECT_EQ(status == VKD_DEVICE_ERROR, status && error_says("load the module again"));
    });
    if (failures != 0) scenario.use(module, judge);
    EXPECT_EQ(failures > 1, failures != 0 && fault->status == VKD_DEVICE_ERROR) << vulkan.failed;
    vkd_destroy(module);
  }
  if (fault) EXPECT_GT(failures, 0) << vulkan.failed << " failed unnoticed";
  EXPECT_EQ(vulkan.handles, decltype(vulkan.handles)()) << vulkan.failed;
  return vulkan.calls;
}

// Gives the number of faults that it injected.
size_t sweep(const Scenario& scenario, bool each_call) {
  const std::vector<std::string> calls = play(scenario, {}, nullptr);
  // Without `each_call`: the last call of each function, with one fault after the other.
  const auto is_last = [&](size_t call) {
    return std::find(calls.begin() + static_cast<long>(call) + 1, calls.end(), calls[call]) ==
           calls.end();
  };
  size_t count = 0;
  for (size_t call = 0; call < calls.size() && !testing::Test::HasFailure(); ++call) {
    const bool waits = calls[call] == "WaitForFences";
    for (const Fault& fault : kFaults) {
      if (!applies(fault, calls[call])) continue;
      const bool takes_turn = waits || calls[call] == "QueueSubmit" || &fault == &kFaults[call % 3];
      const bool is_sampled = is_last(call) && (takes_turn || (each_call && fault.result > 0));
      if (!is_sampled && !(each_call && (fault.result < 0 || waits || is_thorough()))) continue;
      SCOPED_TRACE(scenario.path + ", call " + std::to_string(call) + ", " + fault.words);
      play(scenario, {calls.begin(), calls.begin() + static_cast<long>(call) + 1}, &fault);
      ++count;
    }
  }
  std::printf("%zu faults in %zu calls\n", count, calls.size());
  return count;
}

TEST(NullFaults, EachIsReportedAndLeaksNothing) {
  const Use use = [](vkd_module* module, const OnStatus& judge) { exercise(module, false, judge); };
  size_t count = 0, turn = 0;
  for (const char* seed : {"weights", "state", "growing", "host", "guards", "branches"}) {
    const std::string path = kRoot / "runtime/fuzz/seeds/program" / (std::string(seed) + ".vkd");
    for (const char* device : kNullDevices) {
      if (!is_thorough() && device != kNullDevices[turn % 2]) continue;
      count += sweep({null_vulkan, path, device, use}, is_thorough() || turn < 3);
    }
    ++turn;
  }
  EXPECT_GT(count, 500u);
}

// Loads a program that has prepacked weights, on the null driver.
vkd_status load_weights() {
  const vkd_load_options options = exercise_options(FaultyVulkan::find, kNullDevices[0]);
  const std::string path = kRoot / "runtime/fuzz/seeds/program/weights.vkd";
  vkd_module* module = nullptr;
  const vkd_status status = vkd_load_file(path.c_str(), &options, &module);
  vkd_destroy(module);
  return status;
}

TEST(NullFaults, AShaderThatDoesNotBuildIsNamed) {
  for (const VkResult answer : {VK_INCOMPLETE, kEmptySuccess, VK_ERROR_UNKNOWN}) {
    FaultyVulkan vulkan(null_vulkan);
    vulkan.fail_call("CreateComputePipelines", 0, answer);
    EXPECT_EQ(load_weights(), VKD_DEVICE_ERROR);
    EXPECT_TRUE(error_says("could not build the shader of ") && error_says("aten.") &&
                error_says("VKD_TARGET"))
        << vkd_last_error();
    EXPECT_TRUE(vulkan.handles.empty());
  }
}

TEST(NullFaults, AnIncompleteListIsAskedForAgain) {
  for (const size_t earlier : {0u, 1u}) {
    FaultyVulkan vulkan(null_vulkan);
    vulkan.fail_call("EnumeratePhysicalDevices", earlier, VK_INCOMPLETE);
    EXPECT_EQ(load_weights(), VKD_OK) << vkd_last_error();
    EXPECT_EQ(vulkan.failed, "EnumeratePhysicalDevices");
  }
}

TEST(NullFaults, AMissingFunctionIsNamed) {
#define VKD_NAME(name) "vk" #name,
  for (const std::string name :
       {VKD_CORE_INSTANCE_FUNCTIONS(VKD_NAME) VKD_DEVICE_FUNCTIONS(VKD_NAME) "vkCreateInstance"}) {
#undef VKD_NAME
    // Without these two, what was made cannot be freed.
    if (name == "vkDestroyInstance" || name == "vkDestroyDevice") continue;
    FaultyVulkan vulkan(null_vulkan);
    vulkan.missing = name;
    EXPECT_EQ(load_weights(), VKD_UNSUPPORTED) << name;
    EXPECT_EQ(vkd_last_error(), "the Vulkan driver lacks the function " + name);
    EXPECT_TRUE(vulkan.handles.empty()) << name;
  }
}

TEST(NullFaults, ANullQueueOrAddressIsRefused) {
  for (const char* name : {"GetDeviceQueue", "GetBufferDeviceAddress"}) {
    FaultyVulkan vulkan(null_vulkan);
    vulkan.idle = name;
    EXPECT_EQ(load_weights(), VKD_DEVICE_ERROR) << name;
    EXPECT_TRUE(error_says("returned null")) << vkd_last_error();
    EXPECT_TRUE(vulkan.handles.empty()) << name;
  }
}

TEST(Faults, LeaveAModuleThatIsRightOrRefusesToRun) {
  const Use use = [](vkd_module* module, const OnStatus& on_status) {
    // After a failure, the state is as good as the next reset makes it.
    const auto went_well = [&](vkd_status status) { return on_status(status), status == VKD_OK; };
    std::vector<Row> result(2);
    Row total{};
    if (!went_well(vkd_reset(module)) || !went_well(forward(module, 4, result))) return;
    EXPECT_EQ(result, forwarded(4, 2));
    if (!went_well(accumulate(module, {1, 2, 3, 4}, total))) return;
    EXPECT_EQ(total, (Row{2, 3, 4, 5}));
  };
  EXPECT_GT(sweep({open_loader(), kSavedProgram, "0", use}, is_thorough()), 25u);
}

class StuckDevice : public testing::Test {
 protected:
  Module load_and_stick(uint64_t timeout_ms) {
    vkd_load_options options = strict_options();
    options.get_instance_proc_addr = reinterpret_cast<void (*)()>(FaultyVulkan::find);
    options.timeout_ms = timeout_ms;
    options.user = &log_;
    options.log = [](void* log, vkd_log_level, const char* message) {
      *static_cast<std::string*>(log) += message;
    };
    Module module = load(options);
    vulkan_.fail_call(0, VK_TIMEOUT);
    vulkan_.stays_stuck = true;
    return module;
  }

  FaultyVulkan vulkan_{open_loader()};
  std::string log_;
  Row total_{};
};

TEST_F(StuckDevice, AWaitCanBeStoppedAndTheModuleGoesOn) {
  Module module = load_and_stick(0);
  auto call = sized<vkd_call>();
  call.should_stop = [](void*) { return 1; };
  EXPECT_EQ(accumulate(module.get(), {1, 1, 1, 1}, total_, call), VKD_CANCELLED);
  // This one is stopped while it waits for the first, and so adds nothing.
  EXPECT_EQ(accumulate(module.get(), {9, 9, 9, 9}, total_, call), VKD_CANCELLED);
  vulkan_.recover();
  EXPECT_EQ(accumulate(module.get(), {0, 0, 0, 1}, total_), VKD_OK);
  EXPECT_EQ(total_, (Row{2, 2, 2, 3}));
  module.reset();
  EXPECT_TRUE(vulkan_.handles.empty());
  EXPECT_EQ(log_, "");
}

TEST_F(StuckDevice, KeepsWhatItMayStillUse) {
  Module module = load_and_stick(20);
  EXPECT_EQ(accumulate(module.get(), {}, total_), VKD_DEVICE_ERROR);
  EXPECT_TRUE(error_says("did not finish in 20 ms")) << vkd_last_error();
  const auto handles = vulkan_.handles;
  module.reset();
  vulkan_.handles["DebugUtilsMessengerEXT"] = 1;  // the one handle that no work uses
  EXPECT_EQ(vulkan_.handles, handles);
  EXPECT_NE(log_.find("its memory is not freed"), log_.npos) << log_;
}

}  // namespace
}  // namespace vkd
