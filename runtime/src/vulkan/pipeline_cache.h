// The driver's compiled pipelines for one set of shaders, kept in a file between loads.
#pragma once

#include "vulkan/cache_file.h"

namespace vkd {

class PipelineCache {
 public:
  PipelineCache(const Device& device, const std::vector<uint64_t>& shaders,
                VkPipelineCreateFlags flags);

  VkPipelineCache handle() const { return *handle_; }
  // Writes the file, unless it was read.
  void save() const;

 private:
  const Device& device_;
  const CacheFile file_;
  bool was_read_ = false;
  Owned<VkPipelineCache> handle_;
};

}  // namespace vkd
