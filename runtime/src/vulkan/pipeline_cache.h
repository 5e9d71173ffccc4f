// The driver's compiled pipelines for one set of shaders, kept in a file between loads.
#pragma once

#include "vulkan/cache_file.h"

namespace vkd {

class PipelineCache {
 public:
  PipelineCache(const Device& device, const std::vector<uint64_t>& shaders,
                VkPipelineCreateFlags flags);

  VkPipelineCache handle() const { return *handle_; }
  // Writes the file, if the driver has added to it.
  void save() const;

 private:
  const Device& device_;
  const CacheFile file_;
  size_t read_bytes_ = 0;
  Owned<VkPipelineCache> handle_;
};

}  // namespace vkd
