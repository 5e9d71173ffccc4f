// Undoes the compression of a pack, and the coding of the blobs in it. See docs/format.md.
#pragma once

#include <memory>

#include "format/schema.h"

namespace vkd {

// The content of one zstd frame, which must have `nbytes`.
std::unique_ptr<uint8_t[]> decompress(const std::vector<uint8_t>& frame, uint64_t nbytes);

// Checks that a coding can make the member's size of its coded size.
void verify_member(schema::Coding coding, const schema::Member& member);

// The `nbytes` that `coded` stands for. The sizes must have passed `verify_member`.
std::vector<uint8_t> decode(schema::Coding coding, const uint8_t* coded, uint64_t coded_bytes,
                            uint64_t nbytes);

}  // namespace vkd
