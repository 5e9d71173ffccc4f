#include "vulkan/pipeline_cache.h"

namespace vkd {

PipelineCache::PipelineCache(const Device& device, const std::vector<uint64_t>& shaders,
                             VkPipelineCreateFlags flags)
    : device_(device),
      file_(device, "pipelines",
            hash_of({reinterpret_cast<const char*>(shaders.data()), shaders.size() * 8}, flags)) {
  const std::vector<char> data = file_.read();
  read_bytes_ = data.size();
  auto info = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  info.initialDataSize = data.size();
  info.pInitialData = data.empty() ? nullptr : data.data();
  handle_ = device.create(device.vk.CreatePipelineCache, device.vk.DestroyPipelineCache, info,
                          "create a pipeline cache");
}

void PipelineCache::save() const {
  if (file_.path.empty()) return;
  size_t nbytes = 0;
  const auto get = [&](void* into) {
    return device_.vk.GetPipelineCacheData(device_.handle, *handle_, &nbytes, into) == VK_SUCCESS;
  };
  if (!get(nullptr) || nbytes <= read_bytes_) return;
  std::vector<char> data(nbytes);
  if (get(data.data())) file_.write({data.data(), nbytes});
}

}  // namespace vkd
