// Runs work in a child process, so that a driver's crash or hang does not end the caller.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace vkd::runner {

struct Message {
  std::string kind, body;
};
using Send = std::function<void(const Message&)>;

enum class Ending { kFinished, kCrashed, kHung };

struct Outcome {
  std::vector<Message> messages;  // all that were sent before the end
  Ending ending = Ending::kFinished;
  int signal = 0;  // that ended a crash, if one did
};

// The child is killed once it has sent nothing for `patience` seconds. The caller must not have
// used Vulkan, which does not survive fork(). Windows has no fork(), so there the work runs in the
// calling process.
Outcome run_isolated(const std::function<void(const Send&)>& work, int patience);

// For an outcome that did not finish.
inline std::string describe_ending(const Outcome& outcome, int patience) {
  if (outcome.ending == Ending::kHung) {
    return "it did not answer for " + std::to_string(patience) + " s (--timeout sets the limit)";
  }
  return outcome.signal ? "it ended with signal " + std::to_string(outcome.signal) : "it exited";
}

}  // namespace vkd::runner
