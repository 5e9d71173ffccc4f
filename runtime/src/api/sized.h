// A struct of the C API, as its callers must start it.
#pragma once

namespace vkd {

template <typename Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

}  // namespace vkd
