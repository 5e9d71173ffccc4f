// The container of a .vkd file: header, program and blobs, each checked as it is read.
#pragma once

#include <fstream>
#include <map>
#include <memory>
#include <vector>

#include "format/schema.h"

namespace vkd {

// Fuzzers ignore the checksums, to reach the checks behind them.
enum class Checksums { kVerify, kIgnore };

class File {
 public:
  explicit File(const char* path);
  File(int descriptor, uint64_t offset, uint64_t nbytes);
  File(const void* data, size_t nbytes, Checksums checksums = Checksums::kVerify);

  // Hands over the Program table, whose structure is verified.
  std::vector<uint8_t> take_program() { return std::move(program_); }

  // Of the Program table, and so of all the blobs that it names.
  uint64_t checksum() const { return checksum_; }

  uint64_t blob_size(uint64_t key) const;
  void read_blob(uint64_t key, void* destination);
  std::vector<uint8_t> read_blob(uint64_t key);
  std::vector<uint8_t> read_table(uint64_t key);
  // A pack is decompressed when one of its blobs is first read, and is kept until this is called.
  void release_packs();
  // Each target that a load tries may decompress as much as the limit allows.
  void begin_target() { unpacked_bytes_ = 0; }
  // Checks the blobs that were not needed, so that damage is refused on every device alike.
  void check_unread_blobs();

 private:
  struct Blob {
    uint64_t offset;
    uint64_t nbytes;
    bool checked;
  };

  struct Pack {
    uint64_t frame;  // the key of a Blob
    schema::Coding coding;
    uint64_t nbytes;
    std::unique_ptr<uint8_t[]> content;
  };

  struct Member {
    size_t pack;
    uint64_t offset;
    uint64_t coded_bytes;
    uint64_t nbytes;
  };

  void open();
  void index_blobs(const Tables<schema::Blob>& blobs, uint64_t offset);
  void index_pack(const schema::Pack& pack);
  void read(uint64_t offset, uint64_t nbytes, void* destination);
  void scan_blob(uint64_t key, uint8_t* destination);
  std::vector<uint8_t> unpack(uint64_t key, const Member& member);

  std::string name_;
  std::ifstream stream_;
  const uint8_t* memory_ = nullptr;
  int descriptor_ = -1;
  uint64_t start_ = 0;  // in the descriptor's file
  uint64_t size_ = 0;
  uint64_t checksum_ = 0;
  bool verifies_ = true;
  std::vector<uint8_t> program_;
  std::map<uint64_t, Blob> blobs_;
  std::vector<Pack> packs_;
  std::map<uint64_t, Member> members_;
  uint64_t unpacked_bytes_ = 0;
};

}  // namespace vkd
