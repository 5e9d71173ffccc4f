// Compute pipelines, one per shader however many dispatches use it.
#pragma once

#include "device.h"
#include "file.h"

namespace vkd {

// All that Vulkan guarantees.
constexpr uint32_t kPushBytes = 128;

struct Pipeline {
  std::vector<VkDescriptorType> bindings;
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
};

class Pipelines {
 public:
  explicit Pipelines(const Device& device) : device_(device) {}

  void build(const schema::Dispatch& dispatch, File& file);
  const Pipeline& of(const schema::Dispatch& dispatch) const {
    return by_shader_.at(dispatch.shader());
  }

 private:
  void lay_out(Pipeline& pipeline) const;

  const Device& device_;
  std::map<uint64_t, Pipeline> by_shader_;
};

}  // namespace vkd
