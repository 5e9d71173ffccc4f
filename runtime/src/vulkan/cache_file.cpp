#include "vulkan/cache_file.h"

#include <fstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace vkd {
namespace {

namespace fs = std::filesystem;

// The file is a checksum, seeded with the key, and then the data. Drivers do not check their
// own, and may crash on it.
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

uint64_t hash_of(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

CacheFile::CacheFile(const Device& device, const char* subfolder, uint64_t subject)
    : key(hash_of(device.description.driver_identity, subject)),
      path(device.settings.cache_folder.empty()
               ? fs::path()
               : device.settings.cache_folder / subfolder / concat(key)) {}

std::vector<char> CacheFile::read() const {
  std::error_code error;
  const uintmax_t nbytes = fs::file_size(path, error);
  if (error || nbytes <= kChecksumBytes || nbytes > kMaxBytes) return {};
  uint64_t checksum = 0;
  std::vector<char> data(nbytes - kChecksumBytes);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&checksum), kChecksumBytes);
  file.read(data.data(), static_cast<std::streamsize>(data.size()));
  if (!file || checksum != hash_of({data.data(), data.size()}, key)) return {};
  return data;
}

void CacheFile::write(std::string_view data) const {
  if (path.empty()) return;
  const uint64_t checksum = hash_of(data, key);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  // If two writers should meet in one name, the checksum refuses what they leave.
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const fs::path partial = fs::path(path).concat(concat(".", now));
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&checksum), kChecksumBytes);
  file.write(data.data(), static_cast<std::streamsize>(data.size()));
  file.close();
  if (file) fs::rename(partial, path, error);
  if ((!file || error) && fs::is_regular_file(path, error)) fs::remove(path, error);
  fs::remove(partial, error);
}

}  // namespace vkd
