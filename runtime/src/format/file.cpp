#include "format/file.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

#include "format/packs.h"
#include "span.h"

namespace vkd {
namespace {

constexpr char kMagic[8] = {'\x89', 'V', 'K', 'D', '\r', '\n', '\x1a', '\n'};
constexpr uint64_t kVersion = 2;

// Little-endian, as is every platform with a Vulkan driver.
struct Header {
  char magic[8];
  uint64_t version;
  uint64_t file_bytes;
  uint64_t program_bytes;
  uint64_t checksum;  // XXH3 of the program
};

// The count of bytes that were read, or -1.
int64_t read_at(int descriptor, uint64_t offset, uint64_t nbytes, void* destination) {
  const auto most = static_cast<unsigned>(std::min<uint64_t>(nbytes, 1 << 30));
#ifdef _WIN32
  if (_lseeki64(descriptor, static_cast<int64_t>(offset), SEEK_SET) < 0) return -1;
  return _read(descriptor, destination, most);
#else
  return pread(descriptor, destination, most, static_cast<off_t>(offset));
#endif
}

}  // namespace

File::File(const char* path) : name_(concat("'", path, "'")) {
  const auto native = std::filesystem::u8path(path);
  std::error_code error;
  size_ = std::filesystem::file_size(native, error);
  if (error) fail(VKD_IO_ERROR, "cannot read ", name_, ": ", error.message());
  stream_.open(native, std::ios::binary);
  if (!stream_) fail(VKD_IO_ERROR, "cannot read ", name_, ": ", std::strerror(errno));
  open();
}

File::File(int descriptor, uint64_t offset, uint64_t nbytes)
    : name_(concat("descriptor ", descriptor, " from byte ", offset)),
      descriptor_(descriptor),
      start_(offset),
      size_(nbytes) {
  if (descriptor < 0) fail(VKD_INVALID_ARGUMENT, "the descriptor is ", descriptor);
  if (!lies_within(offset, nbytes, INT64_MAX)) {
    fail(VKD_INVALID_ARGUMENT, "no file has ", nbytes, " bytes from byte ", offset);
  }
  open();
}

File::File(const void* data, size_t nbytes, Checksums checksums)
    : name_("the data"),
      memory_(static_cast<const uint8_t*>(data)),
      size_(nbytes),
      verifies_(checksums == Checksums::kVerify) {
  open();
}

void File::open() {
  Header header{};
  if (size_ != 0) read(0, std::min<uint64_t>(size_, sizeof header), &header);
  const auto compared = static_cast<size_t>(std::min<uint64_t>(size_, sizeof kMagic));
  if (size_ == 0 || std::memcmp(header.magic, kMagic, compared) != 0) {
    fail(VKD_INVALID_PROGRAM, name_, " is not a .vkd program; make one with Program.save()");
  }
  if (size_ < sizeof header) fail(VKD_INVALID_PROGRAM, name_, " is truncated inside its header");
  expect(header.version != 0, "its header has no format version");
  if (header.version > kVersion) {
    fail(VKD_INVALID_PROGRAM, name_, " has format version ", header.version,
         " and this runtime reads up to version ", kVersion,
         "; a newer file needs a newer vkdelegate");
  }
  if (header.file_bytes != size_) {
    fail(VKD_INVALID_PROGRAM, name_, size_ < header.file_bytes ? " is truncated" : " is damaged",
         ": it has ", size_, " bytes, and its header says ", header.file_bytes);
  }
  kFileBytes.enforce(size_);
  expect(lies_within(sizeof header, header.program_bytes, size_), "its header has a wrong size");
  kTableBytes.enforce(header.program_bytes);
  program_.resize(header.program_bytes);
  read(sizeof header, program_.size(), program_.data());
  if (verifies_ && XXH3_64bits(program_.data(), program_.size()) != header.checksum) {
    fail(VKD_INVALID_PROGRAM, name_, " is damaged: the program's checksum does not match");
  }
  checksum_ = header.checksum;
  const schema::Program& program = verified_root<schema::Program>(program_);
  expect((header.version == 1) == !program.packs(), "its header has a wrong format version");
  index_blobs(*program.blobs(), sizeof header + header.program_bytes);
  if (!program.packs()) return;
  for (const schema::Pack* pack : *program.packs()) index_pack(*pack);
}

void File::index_blobs(const Tables<schema::Blob>& blobs, uint64_t offset) {
  for (const schema::Blob* blob : blobs) {
    expect(lies_within(offset, blob->nbytes(), size_), "a blob lies outside the file");
    const bool added = blobs_.emplace(blob->key(), Blob{offset, blob->nbytes(), false}).second;
    expect(added, "two blobs have one key");
    offset += blob->nbytes();
  }
  expect(offset == size_, "the blobs do not fill the file");
}

void File::index_pack(const schema::Pack& pack) {
  expect(blobs_.count(pack.blob()) != 0, "a pack is missing");
  uint64_t offset = 0;
  for (const schema::Member* member : *pack.members()) {
    kPackBytes.enforce(member->coded_bytes());
    verify_member(pack.coding(), *member);
    const Member place{packs_.size(), offset, member->coded_bytes(), member->nbytes()};
    expect(blobs_.count(member->key()) == 0 && members_.emplace(member->key(), place).second,
           "two blobs have one key");
    kPackBytes.enforce(offset += member->coded_bytes());
  }
  packs_.push_back({pack.blob(), pack.coding(), offset, nullptr});
}

void File::read(uint64_t offset, uint64_t nbytes, void* destination) {
  if (nbytes == 0) return;
  if (memory_) {
    std::memcpy(destination, memory_ + offset, nbytes);
    return;
  }
  if (descriptor_ >= 0) {
    for (uint64_t done = 0; done < nbytes;) {
      const int64_t count = read_at(descriptor_, start_ + offset + done, nbytes - done,
                                    static_cast<uint8_t*>(destination) + done);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) {
        fail(VKD_IO_ERROR, "cannot read ", name_, ": ",
             count < 0 ? std::strerror(errno) : "the file ends before the given length");
      }
      done += static_cast<uint64_t>(count);
    }
    return;
  }
  stream_.seekg(static_cast<std::streamoff>(offset));
  stream_.read(static_cast<char*>(destination), static_cast<std::streamsize>(nbytes));
  if (!stream_) fail(VKD_IO_ERROR, "cannot read ", name_, " at byte ", offset);
}

uint64_t File::blob_size(uint64_t key) const {
  if (const auto member = members_.find(key); member != members_.end())
    return member->second.nbytes;
  const auto found = blobs_.find(key);
  expect(found != blobs_.end(), "a blob is missing");
  return found->second.nbytes;
}

// Goes through a small buffer: `destination` may be mapped memory, which is slow to read back.
void File::scan_blob(uint64_t key, uint8_t* destination) {
  std::vector<uint8_t> piece(std::min<uint64_t>(blob_size(key), 256 << 10));
  Blob& blob = blobs_.at(key);
  XXH3_state_t hash;
  XXH3_INITSTATE(&hash);
  XXH3_64bits_reset(&hash);
  for (uint64_t done = 0; done < blob.nbytes; done += piece.size()) {
    const size_t nbytes = std::min<uint64_t>(piece.size(), blob.nbytes - done);
    read(blob.offset + done, nbytes, piece.data());
    XXH3_64bits_update(&hash, piece.data(), nbytes);
    if (destination) std::memcpy(destination + done, piece.data(), nbytes);
  }
  if (verifies_ && XXH3_64bits_digest(&hash) != key) {
    fail(VKD_INVALID_PROGRAM, name_, " is damaged: the checksum of the data at byte ", blob.offset,
         " does not match");
  }
  blob.checked = true;
}

std::vector<uint8_t> File::unpack(uint64_t key, const Member& member) {
  Pack& pack = packs_[member.pack];
  if (!pack.content) {
    kUnpackedBytes.enforce(unpacked_bytes_ += pack.nbytes);
    kPackBytes.enforce(blob_size(pack.frame));
    pack.content = decompress(read_blob(pack.frame), pack.nbytes);
  }
  std::vector<uint8_t> bytes =
      decode(pack.coding, pack.content.get() + member.offset, member.coded_bytes, member.nbytes);
  expect(!verifies_ || XXH3_64bits(bytes.data(), bytes.size()) == key,
         "the checksum of a compressed blob does not match");
  return bytes;
}

void File::release_packs() {
  for (Pack& pack : packs_) pack.content.reset();
}

void File::read_blob(uint64_t key, void* destination) {
  if (members_.count(key) == 0) return scan_blob(key, static_cast<uint8_t*>(destination));
  const std::vector<uint8_t> bytes = read_blob(key);
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(destination));
}

std::vector<uint8_t> File::read_blob(uint64_t key) {
  if (const auto member = members_.find(key); member != members_.end())
    return unpack(key, member->second);
  std::vector<uint8_t> bytes(blob_size(key));
  scan_blob(key, bytes.data());
  return bytes;
}

std::vector<uint8_t> File::read_table(uint64_t key) {
  kTableBytes.enforce(blob_size(key));
  return read_blob(key);
}

void File::check_unread_blobs() {
  for (const auto& [key, blob] : blobs_) {
    if (!blob.checked) scan_blob(key, nullptr);
  }
}

}  // namespace vkd
