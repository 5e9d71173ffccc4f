// Compute pipelines, one per shader however many dispatches use it.
#pragma once

#include <atomic>
#include <future>
#include <set>

#include "format/file.h"
#include "progress.h"
#include "vulkan/pipeline_cache.h"

namespace vkd {

// All that Vulkan guarantees.
constexpr uint32_t kPushBytes = 128;

struct Pipeline {
  uint64_t key = 0;   // of its shader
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
  // The keys of shaders.
  using Keys = std::set<uint64_t>;

  // Compiles those that are not yet built. From its start it does so on all cores but the caller's.
  class Compilation {
   public:
    Compilation(Pipelines& pipelines, const Keys& keys);
    ~Compilation() { next_ = pending_.size(); }
    // Joins in until all is done. Throws a Defect if the driver has failed.
    void finish(Progress& progress);

   private:
    void work(Progress* progress);

    Pipelines& pipelines_;
    std::vector<Pipeline*> pending_;
    std::optional<PipelineCache> cache_;
    std::atomic<size_t> next_{0}, done_{0};
    // A future waits for its thread when it is destroyed, so an error leaves none behind.
    std::vector<std::future<void>> helpers_;
  };

  explicit Pipelines(const Device& device) : device_(device) {}

  // Reads the shader, and compiles nothing.
  void want(const schema::Dispatch& dispatch, File& file);
  Keys wanted() const;
  void build(const Keys& keys, Progress& progress) { Compilation(*this, keys).finish(progress); }
  const Pipeline& of(const schema::Dispatch& dispatch) const {
    return by_shader_.at(dispatch.shader());
  }
  size_t built_count() const;

 private:
  VkPipelineCreateFlags flags() const;
  void lay_out(Pipeline& pipeline) const;
  void compile(Pipeline& pipeline, VkPipelineCache cache) const;

  const Device& device_;
  std::map<uint64_t, Pipeline> by_shader_;
};

}  // namespace vkd
