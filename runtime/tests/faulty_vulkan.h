// Stands between the runtime and a driver: fails a chosen call, and counts the living handles.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "vulkan/vulkan_api.h"

namespace vkd {

// A fault that is no result: the call reports success, and writes no handle.
constexpr VkResult kEmptySuccess = VK_RESULT_MAX_ENUM;

// One may exist at a time.
class FaultyVulkan {
 public:
  explicit FaultyVulkan(PFN_vkGetInstanceProcAddr driver);
  ~FaultyVulkan();

  static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL find(VkInstance instance, const char* name);

  // Fails the call with this index in `calls`. A lost device stays lost. VK_TIMEOUT hits the next
  // wait, and lasts for as long as that asked for; or with `stays_stuck`, until `recover`.
  void fail_call(size_t index, VkResult fault) { failing_ = index, fault_ = fault; }
  // The same for the call of a function after so many others of it. Pipelines are built beside the
  // upload, so the order of all calls may differ between loads.
  void fail_call(const std::string& function, size_t earlier, VkResult fault) {
    awaited_ = function, earlier_ = earlier, fault_ = fault;
  }
  void recover() { fault_ = VK_SUCCESS; }

  bool stays_stuck = false;
  std::string missing;  // a function, such as "vkCreateFence", that the driver does not have
  std::string idle;     // one without a VkResult, such as "GetDeviceQueue", that gives nothing
  std::vector<std::string> calls;  // of the functions that can fail
  std::string failed;              // the name of the one that did
  // Of each kind that has any.
  std::map<std::string, int> handles;

 private:
  template <size_t, typename>
  friend struct Hook;

  VkResult fault_of(const std::string& name);
  void count(const std::string& name);

  const PFN_vkGetInstanceProcAddr driver_;
  PFN_vkGetDeviceProcAddr find_on_device_ = nullptr;
  size_t failing_ = SIZE_MAX, earlier_ = 0;
  std::string awaited_;
  bool is_polling_ = false;
  VkResult fault_ = VK_SUCCESS;
  std::mutex mutex_;  // pipelines are built on several threads
};

}  // namespace vkd
