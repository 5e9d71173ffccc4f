#include "format/packs.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cstring>

namespace vkd {
namespace {

void decode_spirv(const uint8_t* next, const uint8_t* end, uint8_t* words, uint64_t count) {
  constexpr uint32_t kHeaderWords = 5, kLeastWords = 4, kResult = 2, kNear = 32;
  uint32_t anchor = 0;
  uint64_t instruction = kHeaderWords, result = UINT64_MAX;
  for (uint64_t at = 0; at < count; ++at) {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 35; shift += 7) {
      if (next == end) expect(false, "a shader's coding ends early");
      number |= uint64_t{*next & 127u} << shift;
      if (*next++ < 128) break;
    }
    const auto word =
        static_cast<uint32_t>(number < 2 * kNear ? anchor + number - kNear : number - 2 * kNear);
    if (at == result) {
      anchor = word;
    } else if (at == instruction) {
      result = word >> 16 >= kLeastWords ? at + kResult : UINT64_MAX;
      instruction += std::max(word >> 16, 1u);
    }
    std::memcpy(words + at * sizeof word, &word, sizeof word);
  }
  expect(next == end, "a shader's coding goes on after its end");
}

}  // namespace

std::unique_ptr<uint8_t[]> decompress(const std::vector<uint8_t>& frame, uint64_t nbytes) {
  // The library may also know the formats from before its first release, which no file has.
  constexpr uint32_t kFrameMagic = ZSTD_MAGICNUMBER;
  expect(frame.size() > sizeof kFrameMagic &&
             std::memcmp(frame.data(), &kFrameMagic, sizeof kFrameMagic) == 0 &&
             ZSTD_findFrameCompressedSize(frame.data(), frame.size()) == frame.size(),
         "a pack is not one zstd frame");
  // A block takes at least four bytes.
  expect(ZSTD_getFrameContentSize(frame.data(), frame.size()) == nbytes &&
             nbytes / ZSTD_BLOCKSIZE_MAX <= frame.size() / 4,
         "a pack does not have the size of its blobs");
  // Not zeroed, so that a false size costs no memory.
  std::unique_ptr<uint8_t[]> content(new uint8_t[nbytes]);
  const size_t result = ZSTD_decompress(content.get(), nbytes, frame.data(), frame.size());
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  expect(result == nbytes, "a pack cannot be decompressed");
  return content;
}

void verify_member(schema::Coding coding, const schema::Member& member) {
  expect(coding <= schema::Coding::MAX, "a pack has an unknown coding");
  const uint64_t nbytes = member.nbytes(), coded = member.coded_bytes();
  expect(coding == schema::Coding::Plain ? nbytes == coded : nbytes % 4 == 0 && nbytes / 4 <= coded,
         "a blob's size does not fit its coding");
  if (coding == schema::Coding::Spirv) kShaderBytes.enforce(nbytes);
}

std::vector<uint8_t> decode(schema::Coding coding, const uint8_t* coded, uint64_t coded_bytes,
                            uint64_t nbytes) {
  if (coding == schema::Coding::Plain) return {coded, coded + coded_bytes};
  std::vector<uint8_t> bytes(nbytes);
  decode_spirv(coded, coded + coded_bytes, bytes.data(), nbytes / 4);
  return bytes;
}

}  // namespace vkd
