// What checks and tuning have found out about one program on one device and driver.
#pragma once

#include <map>
#include <optional>

#include "vulkan/cache_file.h"

namespace vkd {

// What a record is about. The values are in files.
enum class Topic : uint64_t {
  kStanding = 1,  // of a target, or of one with another's kernels
  kPassed = 2,
  kNanoseconds = 3,
  kRanOutOfTime = 4,  // with so many milliseconds left
  kWasCompared = 5,
  kDonor = 6,
};

class Memo {
 public:
  // Only one load at a time writes a memo: the one that `owns` it.
  Memo(const Device& device, uint64_t program_checksum);
  Memo(const Memo&) = delete;
  Memo& operator=(const Memo&) = delete;
  ~Memo();

  // Becomes its owner until this is destroyed, unless another load is. Reads the file again.
  void claim();
  bool owns() const { return lock_ >= 0; }

  // 0 if there is no such record.
  uint64_t get(Topic topic, std::string_view name) const;
  void set(Topic topic, std::string_view name, uint64_t value);

 private:
  void read();

  const CacheFile file_;
  int lock_ = -1;  // a descriptor
  std::map<uint64_t, uint64_t> records_;
};

}  // namespace vkd
