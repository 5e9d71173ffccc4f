// Who hears the validation layer. Modules share instances, so no instance can keep a log.
#pragma once

#include "error.h"

namespace vkd {

// The latest that is alive gets the messages.
class Listener {
 public:
  explicit Listener(Log sink);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  static void tell_latest(const std::string& message);

  const Log log;  // may be empty, and is then passed over
};

}  // namespace vkd
