#include "vulkan/pipeline_cache.h"

namespace vkd {

PipelineCache::PipelineCache(const Device& device, const std::vector<uint64_t>& shaders,
                             VkPipelineCreateFlags flags)
    : device_(device),
      file_(device, "pipelines",
            hash_of({reinterpret_cast<const char*>(shaders.data()), shaders.size() * 8},
                    ~uint64_t{flags})),
      held_(shaders.size(), 0) {
  const std::vector<char> data = file_.read();
  auto info = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  if (data.size() > held_.size()) {
    info.initialDataSize = data.size() - held_.size();
    info.pInitialData = data.data();
    held_.assign(data.data() + info.initialDataSize, held_.size());
  }
  handle_ = device.create(device.vk.CreatePipelineCache, device.vk.DestroyPipelineCache, info,
                          "create a pipeline cache");
}

void PipelineCache::save() const {
  if (!has_grown_ || file_.path.empty()) return;
  size_t nbytes = 0;
  const auto get = [&](void* into) {
    return device_.vk.GetPipelineCacheData(device_.handle, *handle_, &nbytes, into) == VK_SUCCESS;
  };
  if (!get(nullptr)) return;
  std::string data(nbytes, 0);
  if (get(data.data())) file_.write(data.replace(nbytes, data.npos, held_));
}

}  // namespace vkd
