// Turns the exceptions of a C function's work into a status and a message.
#pragma once

#include <cstdio>

#include "error.h"

namespace vkd {

// A plain array, so that reporting "out of memory" needs none.
inline thread_local char last_error[2048];

inline vkd_status report(vkd_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <typename Work>
vkd_status guarded(Work work) noexcept {
  try {
    work();
    return VKD_OK;
  } catch (const Error& error) {
    return report(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return report(VKD_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return report(VKD_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(VKD_INTERNAL_ERROR, "a callback threw an exception");
  }
}

}  // namespace vkd
