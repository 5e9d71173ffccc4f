// A loop that needs nothing from the device has all its iterations in one recording. The host walks
// through it in each run, and records again only if that finds other ranges or sizes.
#pragma once

#include <list>

#include "execute/kernels.h"

namespace vkd {

class Unrolling {
 public:
  explicit Unrolling(Kernels& kernels) : kernels_(kernels) {}

  void begin();
  void add_call(Delegate& delegate, const std::vector<Span>& arguments,
                const std::vector<Number>& scalars);
  void add_copy(const Span& source, const Span& destination);
  // Queues what has been added since the last time.
  void flush();

 private:
  // Its operands end at these places in `spans_` and `numbers_`.
  struct Step {
    Delegate* delegate;  // null for a copy
    size_t spans_end, numbers_end;
  };

  void add(Delegate* delegate);
  void clear();
  std::vector<Launch> launches() const;

  Kernels& kernels_;
  std::vector<Step> steps_;
  uint64_t weight_ = 0;  // about their commands
  std::vector<Span> spans_;
  std::vector<Number> numbers_;
  Fingerprint fingerprint_;
  // A long loop has several.
  std::list<Recording> recordings_;
  std::list<Recording>::iterator next_;
};

// By block: whether the host can walk through it without waiting for the device.
std::vector<bool> blocks_without_waits(const schema::Program& program);

}  // namespace vkd
