// Decides, from byte ranges alone, which commands must wait for those before them.
#pragma once

#include <cstddef>
#include <vector>

#include "span.h"

namespace vkd {

struct Access {
  Span span;
  bool written = false;
};

class BarrierTracker {
 public:
  // Takes the next command's accesses, and says whether a barrier must come before it: whether it
  // reads or writes what was written, or writes what was read, since the last barrier.
  bool admit(const std::vector<Access>& command);

 private:
  // Each access is compared with all these, so a rare needless barrier keeps recording linear.
  static constexpr size_t kMostAccesses = 512;

  bool conflicts(const Access& access) const;

  std::vector<Access> since_barrier_;
};

}  // namespace vkd
