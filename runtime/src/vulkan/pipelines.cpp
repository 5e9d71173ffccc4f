#include "vulkan/pipelines.h"

#include <thread>

#include "vulkan/matrices.h"

namespace vkd {
namespace {

constexpr uint32_t kSpirvMagic = 0x07230203;

std::vector<VkDescriptorType> bindings_of(const schema::Dispatch& dispatch) {
  std::vector<VkDescriptorType> bindings;
  for (const schema::Operand* operand : *dispatch.operands()) {
    if (operand->binding() == schema::Binding::Storage) {
      bindings.push_back(VK_DESCRIPTOR_TYPE_STORAGE_BUFFER);
    } else if (operand->binding() != schema::Binding::Address) {
      bindings.push_back(VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER);
    }
  }
  return bindings;
}

template <typename Step>
void blaming(const Pipeline& pipeline, Step step) {
  try {
    step(concat("build the shader of ", pipeline.label).c_str());
  } catch (const DeviceLost&) {
    throw;
  } catch (const Error& error) {
    throw Defect(error.status, error.what());
  }
}

void load_shader(const Device& device, File& file, uint64_t key, Pipeline& pipeline) {
  const uint64_t nbytes = file.blob_size(key);
  kShaderBytes.enforce(nbytes);
  expect(nbytes >= 20 && nbytes % 4 == 0, "a shader is not SPIR-V");
  std::vector<uint32_t> words(nbytes / 4);
  file.read_blob(key, words.data());
  expect(words[0] == kSpirvMagic, "a shader is not SPIR-V");
  auto info = blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
  info.codeSize = nbytes;
  info.pCode = words.data();
  pipeline.full_subgroups = uses_matrices(words);
  expect(!pipeline.full_subgroups || device.property("cooperativeMatrix"),
         "a target uses cooperative matrices without asking for them");
  blaming(pipeline, [&](const char* action) {
    pipeline.shader =
        device.create(device.vk.CreateShaderModule, device.vk.DestroyShaderModule, info, action);
  });
}

}  // namespace

void Pipelines::want(const schema::Dispatch& dispatch, File& file) {
  Pipeline pipeline;
  pipeline.bindings = bindings_of(dispatch);
  if (const auto built = by_shader_.find(dispatch.shader()); built != by_shader_.end()) {
    expect(built->second.bindings == pipeline.bindings, "a shader is bound in two ways");
    return;
  }
  pipeline.key = dispatch.shader();
  pipeline.label = text(dispatch.label());
  lay_out(pipeline);
  load_shader(device_, file, dispatch.shader(), pipeline);
  by_shader_.emplace(dispatch.shader(), std::move(pipeline));
}

// A dispatch is cut by starting it at another workgroup than the first.
VkPipelineCreateFlags Pipelines::flags() const {
  return device_.settings.max_submission_ms > 0 ? VK_PIPELINE_CREATE_DISPATCH_BASE : 0;
}

Pipelines::Keys Pipelines::wanted() const {
  Keys keys;
  for (const auto& [key, pipeline] : by_shader_) keys.insert(keys.end(), key);
  return keys;
}

size_t Pipelines::built_count() const {
  size_t count = 0;
  for (const auto& [key, pipeline] : by_shader_) count += *pipeline.handle != VK_NULL_HANDLE;
  return count;
}

Pipelines::Compilation::Compilation(Pipelines& pipelines, const Keys& keys)
    : pipelines_(pipelines) {
  std::vector<uint64_t> all;
  std::vector<size_t> added;
  for (auto& [key, pipeline] : pipelines.by_shader_) {
    if (!*pipeline.handle && keys.count(key)) {
      pending_.push_back(&pipeline);
      added.push_back(all.size());
    }
    all.push_back(key);
  }
  if (pending_.empty()) return;
  // One file serves all of them, in whatever order they come to be used.
  cache_.emplace(pipelines.device_, all, pipelines.flags());
  for (const size_t index : added) cache_->add(index);
  const size_t cores = std::thread::hardware_concurrency();
  while (helpers_.size() + 1 < cores && helpers_.size() < pending_.size()) {
    helpers_.push_back(
        std::async(std::launch::async | std::launch::deferred, [this] { work(nullptr); }));
  }
}

void Pipelines::Compilation::work(Progress* progress) {
  try {
    for (size_t i = next_++; i < pending_.size(); i = next_++) {
      pipelines_.compile(*pending_[i], cache_->handle());
      ++done_;
      if (progress) progress->reach(done_, pending_.size());
    }
  } catch (...) {
    next_ = pending_.size();
    throw;
  }
}

void Pipelines::Compilation::finish(Progress& progress) {
  work(&progress);
  for (std::future<void>& helper : helpers_) helper.get();
  if (cache_) cache_->save();
}

void Pipelines::compile(Pipeline& pipeline, VkPipelineCache cache) const {
  auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  if (pipeline.full_subgroups)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  info.stage.module = *pipeline.shader;
  info.stage.pName = "main";
  info.layout = *pipeline.layout;
  info.flags = flags();
  const auto call = [&](VkPipeline* made) {
    return device_.vk.CreateComputePipelines(device_.handle, cache, 1, &info, nullptr, made);
  };
  blaming(pipeline, [&](const char* action) {
    pipeline.handle = {&device_.handle, obtain<VkPipeline>(action, call),
                       device_.vk.DestroyPipeline};
  });
  pipeline.shader = {};
}

void Pipelines::lay_out(Pipeline& pipeline) const {
  const DeviceFunctions& vk = device_.vk;
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (const VkDescriptorType type : pipeline.bindings) {
    const auto index = static_cast<uint32_t>(bindings.size());
    bindings.push_back({index, type, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
  }
  auto set =
      blank<VkDescriptorSetLayoutCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  set.bindingCount = static_cast<uint32_t>(bindings.size());
  set.pBindings = bindings.data();
  pipeline.set_layout = device_.create(vk.CreateDescriptorSetLayout, vk.DestroyDescriptorSetLayout,
                                       set, "lay out descriptors");

  const VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushBytes};
  auto layout = blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  layout.setLayoutCount = 1;
  layout.pSetLayouts = &*pipeline.set_layout;
  layout.pushConstantRangeCount = 1;
  layout.pPushConstantRanges = &push;
  pipeline.layout = device_.create(vk.CreatePipelineLayout, vk.DestroyPipelineLayout, layout,
                                   "lay out a pipeline");
}

}  // namespace vkd
