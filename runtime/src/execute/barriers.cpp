#include "execute/barriers.h"

#include <algorithm>

namespace vkd {

bool BarrierTracker::admit(const std::vector<Access>& command) {
  const bool needed = since_barrier_.size() > kMostAccesses ||
                      std::any_of(command.begin(), command.end(),
                                  [this](const Access& access) { return conflicts(access); });
  if (needed) since_barrier_.clear();
  since_barrier_.insert(since_barrier_.end(), command.begin(), command.end());
  return needed;
}

bool BarrierTracker::conflicts(const Access& access) const {
  return std::any_of(since_barrier_.begin(), since_barrier_.end(), [&](const Access& earlier) {
    return (access.written || earlier.written) && access.span.overlaps(earlier.span);
  });
}

}  // namespace vkd
