#include "vulkan/listener.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "vulkan/process.h"

namespace vkd {
namespace {

struct Audience {
  std::recursive_mutex mutex;  // a log may free a module, as Python's collector does
  std::vector<const Listener*> listeners;
};

// Never freed, since a module may outlive the static objects.
Audience& audience() {
  static Audience* const all = new Audience;
  return *all;
}

}  // namespace

Listener::Listener(Log sink) : log(std::move(sink)) {
  refuse_if_forked();
  const std::lock_guard lock(audience().mutex);
  if (log) audience().listeners.push_back(this);
}

Listener::~Listener() {
  const std::lock_guard lock(audience().mutex);
  auto& all = audience().listeners;
  all.erase(std::remove(all.begin(), all.end(), this), all.end());
}

void Listener::tell_latest(const std::string& message) {
  const std::lock_guard lock(audience().mutex);
  if (!audience().listeners.empty()) audience().listeners.back()->log(VKD_LOG_ERROR, message);
}

}  // namespace vkd
