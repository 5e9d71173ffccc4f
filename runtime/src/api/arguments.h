// Checks what a caller of the C API hands in, whichever version of the structs it was built with.
#pragma once

#include <algorithm>
#include <cstring>

#include "error.h"

namespace vkd {

template <typename T>
T& given(T* pointer, const char* name) {
  if (!pointer) fail(VKD_INVALID_ARGUMENT, name, " is NULL");
  return *pointer;
}

// The bytes that the caller's version of a struct shares with ours.
template <typename Struct>
size_t shared_size(const Struct* theirs, const char* name) {
  const size_t size = given(theirs, name).struct_size;
  if (size <= sizeof size) fail(VKD_INVALID_ARGUMENT, "the struct_size of ", name, " is not set");
  return std::min(size, sizeof(Struct));
}

template <typename Struct>
Struct read_struct(const Struct* theirs, const char* name) {
  Struct ours{};
  std::memcpy(&ours, theirs, shared_size(theirs, name));
  return ours;
}

template <typename Struct>
void write_struct(Struct ours, Struct* theirs, const char* name) {
  const size_t size = shared_size(theirs, name);
  ours.struct_size = theirs->struct_size;
  std::memcpy(theirs, &ours, size);
}

}  // namespace vkd
