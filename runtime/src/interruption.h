// Asks the caller, now and then, whether a run should stop.
#pragma once

#include <chrono>

#include "error.h"

namespace vkd {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Interruption {
 public:
  // A short run is never asked about, since the question may be costly: Python takes its lock.
  static constexpr std::chrono::milliseconds kInterval{50};

  Interruption() = default;
  Interruption(int (*should_stop)(void*), void* user)
      : should_stop_(should_stop), user_(user), due_(Clock::now() + kInterval) {}

  bool is_possible() const { return should_stop_ != nullptr; }

  void poll() {
    if (!should_stop_ || Clock::now() < due_) return;
    due_ = Clock::now() + kInterval;
    if (should_stop_(user_) != 0) fail(VKD_CANCELLED, "the run was stopped");
  }

 private:
  int (*should_stop_)(void*) = nullptr;
  void* user_ = nullptr;
  Clock::time_point due_;
};

}  // namespace vkd
