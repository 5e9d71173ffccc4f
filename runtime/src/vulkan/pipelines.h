// Compute pipelines, one per shader however many dispatches use it.
#pragma once

#include "format/file.h"
#include "progress.h"
#include "vulkan/device.h"

namespace vkd {

// All that Vulkan guarantees.
constexpr uint32_t kPushBytes = 128;

struct Pipeline {
  std::string label;  // of the first dispatch that uses it
  std::vector<VkDescriptorType> bindings;
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkShaderModule> shader;  // until it is built
  Owned<VkPipeline> handle;
  bool full_subgroups = false;
};

class Pipelines {
 public:
  explicit Pipelines(const Device& device) : device_(device) {}

  void want(const schema::Dispatch& dispatch, File& file);
  // Compiles what is wanted and not yet built, on several threads. Throws a Defect if the driver
  // fails to.
  void build(Progress& progress);
  const Pipeline& of(const schema::Dispatch& dispatch) const {
    return by_shader_.at(dispatch.shader());
  }

 private:
  VkPipelineCreateFlags flags() const;
  void lay_out(Pipeline& pipeline) const;
  void compile(Pipeline& pipeline, VkPipelineCache cache) const;

  const Device& device_;
  std::map<uint64_t, Pipeline> by_shader_;
};

}  // namespace vkd
