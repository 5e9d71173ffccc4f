// Tells the caller how far a load has come, and ends it if the caller or a deadline says so.
#pragma once

#include <algorithm>
#include <optional>

#include "interruption.h"

namespace vkd {

struct OutOfTime {};

// How much work a load has is not known ahead, since a target may fail. So each stage takes a
// share of what is left.
class Progress {
 public:
  Progress(int (*report)(void*, double), void* user) : report_(report), user_(user) {}

  // The stages from now on stay below this fraction of the load.
  void limit_to(double fraction) { limit_ = fraction; }
  void begin_stage(double share) {
    first_ = fraction_;
    width_ = (limit_ - fraction_) * share;
  }
  void reach(double part_of_stage) {
    if (allowance_) part_of_stage = std::min(seconds_since(start_) / *allowance_, 1.0);
    const double now = allowance_ ? at_start_ + (limit_ - at_start_) * part_of_stage
                                  : first_ + width_ * part_of_stage;
    fraction_ = std::max(fraction_, now);
    if (report_ && report_(user_, fraction_) != 0) fail(VKD_CANCELLED, "the load was cancelled");
    if (allowance_ && part_of_stage >= 1) throw OutOfTime();
  }
  void reach(uint64_t done, uint64_t all) {
    reach(static_cast<double>(done) / static_cast<double>(std::max<uint64_t>(all, 1)));
  }
  void finish() {
    fraction_ = 1;
    reach(0.0);
  }

  // Until this is called with none, the fraction follows the clock, and OutOfTime is thrown after
  // so many seconds.
  void allow(std::optional<double> seconds) {
    allowance_ = seconds;
    start_ = Clock::now();
    at_start_ = fraction_;
  }

  // For waits on the device. It must not outlive this.
  Interruption interruption() {
    if (!report_ && !allowance_) return {};
    return {[](void* self) { return static_cast<Progress*>(self)->reach(0.0), 0; }, this};
  }

 private:
  int (*const report_)(void*, double);
  void* const user_;
  double fraction_ = 0, limit_ = 0.99;
  double first_ = 0, width_ = 0;  // of the stage
  std::optional<double> allowance_;
  Clock::time_point start_;
  double at_start_ = 0;
};

}  // namespace vkd
