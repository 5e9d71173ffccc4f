// Calls on one module take turns.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "error.h"
#include "vulkan/process.h"

namespace vkd {

// A mutex that throws where a plain one would hang.
class Turn {
 public:
  void lock() {
    refuse_if_forked();
    if (holder_ == std::this_thread::get_id()) {
      fail(VKD_INVALID_ARGUMENT, "a callback may not use the module that is running it");
    }
    mutex_.lock();
    holder_ = std::this_thread::get_id();
  }

  void unlock() {
    holder_ = std::thread::id();
    mutex_.unlock();
  }

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_{std::thread::id()};
};

}  // namespace vkd
