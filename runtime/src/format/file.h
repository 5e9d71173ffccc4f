// The container of a .vkd file: header, program and blobs, each checked as it is read.
#pragma once

#include <fstream>
#include <map>
#include <vector>

#include "format/schema.h"

namespace vkd {

// Fuzzers ignore the checksums, to reach the checks behind them.
enum class Checksums { kVerify, kIgnore };

class File {
 public:
  explicit File(const char* path);
  File(const void* data, size_t nbytes, Checksums checksums = Checksums::kVerify);

  // Hands over the Program table, whose structure is verified.
  std::vector<uint8_t> take_program() { return std::move(program_); }

  uint64_t blob_size(uint64_t key) const;
  void read_blob(uint64_t key, void* destination);
  std::vector<uint8_t> read_blob(uint64_t key);
  std::vector<uint8_t> read_table(uint64_t key);
  // Checks the blobs that were not needed, so that damage is refused on every device alike.
  void check_unread_blobs();

 private:
  struct Blob {
    uint64_t offset;
    uint64_t nbytes;
    bool checked;
  };

  void open();
  void index_blobs(uint64_t offset);
  void read(uint64_t offset, uint64_t nbytes, void* destination);
  void scan_blob(uint64_t key, uint8_t* destination);

  std::string name_;
  std::ifstream stream_;
  const uint8_t* memory_ = nullptr;
  uint64_t size_ = 0;
  bool verifies_ = true;
  std::vector<uint8_t> program_;
  std::map<uint64_t, Blob> blobs_;
};

}  // namespace vkd
