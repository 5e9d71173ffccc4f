// The driver's compiled pipelines for one set of shaders, kept in a file between loads. A file that
// is missing, damaged, foreign or unwritable only costs time.
#pragma once

#include <filesystem>

#include "vulkan/device.h"

namespace vkd {

// `chosen`, or else $VKD_CACHE_DIR, or else the user's cache folder. Empty means no cache.
std::filesystem::path cache_folder(const char* chosen);

class PipelineCache {
 public:
  PipelineCache(const Device& device, const std::vector<uint64_t>& shaders);

  VkPipelineCache handle() const { return *handle_; }
  // Writes the file, unless it was read.
  void save() const;

 private:
  std::vector<char> read() const;

  const Device& device_;
  uint64_t key_;  // of the shaders, the device and its driver
  std::filesystem::path path_;
  bool was_read_ = false;
  Owned<VkPipelineCache> handle_;
};

}  // namespace vkd
