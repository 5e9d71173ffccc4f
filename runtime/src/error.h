// The exceptions of the runtime. api.cpp turns them into a status and a message.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "vkdelegate.h"

namespace vkd {

using Log = std::function<void(vkd_log_level, const std::string&)>;

struct Error : std::runtime_error {
  Error(vkd_status code, const std::string& message) : std::runtime_error(message), status(code) {}
  vkd_status status;
};

// The device was lost, or does not answer.
struct DeviceLost : Error {
  explicit DeviceLost(const std::string& message) : Error(VKD_DEVICE_ERROR, message) {}
};

// The driver cannot build a shader, or gets a wrong result from it. Another target may do.
struct Defect : Error {
  using Error::Error;
};

// A tensor is larger than the device can bind.
struct BeyondDevice : Error {
  explicit BeyondDevice(const std::string& message) : Error(VKD_UNSUPPORTED, message) {}
};

template <typename Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_arithmetic_v<Part>) {
    text += std::to_string(part);
  } else {
    text += part;
  }
}

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// Adds an item to a comma-separated list.
inline void list_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

// Out of line, since building a message takes far more code than the check before it.
template <typename... Parts>
#ifdef __GNUC__
[[gnu::cold, gnu::noinline]]
#endif
[[noreturn]] void fail(vkd_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

// For what every exported program satisfies, and only a damaged one can break.
inline void expect(bool holds, const char* fault) {
  if (!holds) fail(VKD_INVALID_PROGRAM, "the program is damaged: ", fault);
}

}  // namespace vkd
