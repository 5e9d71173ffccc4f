#include "vulkan/pipeline_cache.h"

#include <cstring>
#include <fstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace vkd {
namespace {

namespace fs = std::filesystem;

// The file is a checksum, seeded with the key, and then the driver's data. Drivers do not check
// their own, and may crash on it.
constexpr size_t kChecksumBytes = sizeof(uint64_t);
constexpr uintmax_t kMaxBytes = uintmax_t{1} << 30;

}  // namespace

fs::path cache_folder(const char* chosen) {
  if (chosen) return fs::u8path(chosen);
  if (const auto own = environment("VKD_CACHE_DIR"); !own.empty()) return fs::u8path(own);
  for (const char* variable : {"XDG_CACHE_HOME", "LOCALAPPDATA"}) {
    if (const auto base = environment(variable); !base.empty())
      return fs::u8path(base) / "vkdelegate";
  }
  const auto home = environment("HOME");
  return home.empty() ? fs::path() : fs::u8path(home) / ".cache" / "vkdelegate";
}

PipelineCache::PipelineCache(const Device& device, const std::vector<uint64_t>& shaders)
    : device_(device) {
  const std::string& driver = device.description.driver_identity;
  key_ = XXH3_64bits_withSeed(shaders.data(), shaders.size() * sizeof shaders[0],
                              XXH3_64bits(driver.data(), driver.size()));
  if (!device.cache_folder.empty()) path_ = device.cache_folder / "pipelines" / concat(key_);
  const std::vector<char> data = read();
  was_read_ = !data.empty();
  auto info = blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  info.initialDataSize = data.size();
  info.pInitialData = was_read_ ? data.data() : nullptr;
  handle_ = device.create(device.vk.CreatePipelineCache, device.vk.DestroyPipelineCache, info,
                          "create a pipeline cache");
}

std::vector<char> PipelineCache::read() const {
  std::error_code error;
  const uintmax_t nbytes = fs::file_size(path_, error);
  if (error || nbytes <= kChecksumBytes || nbytes > kMaxBytes) return {};
  uint64_t checksum = 0;
  std::vector<char> data(nbytes - kChecksumBytes);
  std::ifstream file(path_, std::ios::binary);
  file.read(reinterpret_cast<char*>(&checksum), kChecksumBytes);
  file.read(data.data(), static_cast<std::streamsize>(data.size()));
  if (!file || checksum != XXH3_64bits_withSeed(data.data(), data.size(), key_)) return {};
  return data;
}

void PipelineCache::save() const {
  if (was_read_ || path_.empty()) return;
  size_t nbytes = 0;
  const auto get = [&](void* into) {
    return device_.vk.GetPipelineCacheData(device_.handle, *handle_, &nbytes, into) == VK_SUCCESS;
  };
  if (!get(nullptr)) return;
  std::vector<char> data(nbytes);
  if (!get(data.data())) return;
  const uint64_t checksum = XXH3_64bits_withSeed(data.data(), nbytes, key_);

  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  // If two writers should meet in one name, the checksum refuses what they leave.
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const fs::path partial = fs::path(path_).concat(concat(".", now));
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&checksum), kChecksumBytes);
  file.write(data.data(), static_cast<std::streamsize>(nbytes));
  file.close();
  if (file) fs::rename(partial, path_, error);
  fs::remove(partial, error);
}

}  // namespace vkd
