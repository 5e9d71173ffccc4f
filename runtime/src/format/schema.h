// The generated FlatBuffers code, and checked access to it.
#pragma once

#include <vector>

#include "format/ceilings.h"
#include "vkd_generated.h"

namespace vkd {

template <typename Table>
using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;

inline std::string_view text(const flatbuffers::String* string) {
  return {string->c_str(), string->size()};
}

template <typename Table>
const Table& numbered(const Tables<Table>& tables, size_t index, const char* kind) {
  if (index >= tables.size()) {
    fail(VKD_INVALID_ARGUMENT, "there is no ", kind, " ", index, "; there are ", tables.size());
  }
  return *tables.Get(static_cast<uint32_t>(index));
}

template <typename Root>
const Root& verified_root(const std::vector<uint8_t>& bytes) {
  kTableBytes.enforce(bytes.size());
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(bytes.size());
  flatbuffers::Verifier verifier(bytes.data(), bytes.size(), /*max_depth=*/16, max_tables);
  expect(verifier.VerifyBuffer<Root>(nullptr), "its structure is invalid");
  return *flatbuffers::GetRoot<Root>(bytes.data());
}

}  // namespace vkd
