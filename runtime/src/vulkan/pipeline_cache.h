// The driver's compiled pipelines for one set of shaders, kept in a file between loads.
#pragma once

#include <utility>

#include "vulkan/cache_file.h"

namespace vkd {

class PipelineCache {
 public:
  PipelineCache(const Device& device, const std::vector<uint64_t>& shaders,
                VkPipelineCreateFlags flags);

  VkPipelineCache handle() const { return *handle_; }
  // Notes that the shader at this index is being built through it.
  void add(size_t index) { has_grown_ |= !std::exchange(held_[index], 1); }
  // Writes the file, if it lacked one of those.
  void save() const;

 private:
  const Device& device_;
  const CacheFile file_;
  // For each shader, whether the driver's data has it. In the file, this follows that data.
  std::string held_;
  bool has_grown_ = false;
  Owned<VkPipelineCache> handle_;
};

}  // namespace vkd
