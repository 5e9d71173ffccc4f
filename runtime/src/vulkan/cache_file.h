// A file in the cache folder. One that is missing, damaged, foreign or unwritable only costs time.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "vulkan/device.h"

namespace vkd {

// `chosen`, or else $VKD_CACHE_DIR, or else the user's cache folder. Empty means no cache.
std::filesystem::path cache_folder(const char* chosen);

uint64_t hash_of(std::string_view bytes, uint64_t seed = 0);

class CacheFile {
 public:
  // The file is for this `subject` on this device and driver.
  CacheFile(const Device& device, const char* subfolder, uint64_t subject);

  // Empty unless the file is whole.
  std::vector<char> read() const;
  // Replaces the file in one step. If that fails, the old one is removed.
  void write(std::string_view data) const;

  const uint64_t key;
  const std::filesystem::path path;  // empty without a cache folder
};

}  // namespace vkd
