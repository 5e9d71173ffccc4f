#include "choose/memo.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>

#ifdef _WIN32
#include <io.h>
#include <share.h>
#else
#include <sys/file.h>
#include <unistd.h>
#endif

namespace vkd {
namespace {

// The system releases the lock when its process ends, however it ends. -1 if it cannot be had.
int take_lock(const std::filesystem::path& path) {
#ifdef _WIN32
  return _wsopen(path.c_str(), _O_CREAT | _O_RDWR | _O_NOINHERIT, _SH_DENYRW, _S_IREAD | _S_IWRITE);
#else
  const int descriptor = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666);
  if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  close(descriptor);
  return -1;
#endif
}

uint64_t record_key(Topic topic, std::string_view name) {
  return hash_of(name, static_cast<uint64_t>(topic));
}

}  // namespace

Memo::Memo(const Device& device, uint64_t program_checksum)
    : file_(device, "targets", hash_of(device.description.name + VKD_VERSION, program_checksum)) {
  read();
}

Memo::~Memo() {
  if (owns()) close(lock_);
}

// The file is pairs of a key and a value.
void Memo::read() {
  const std::vector<char> data = file_.read();
  uint64_t record[2];
  for (size_t at = 0; at + sizeof record <= data.size(); at += sizeof record) {
    std::memcpy(record, &data[at], sizeof record);
    records_[record[0]] = record[1];
  }
}

void Memo::claim() {
  if (owns() || file_.path.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(file_.path.parent_path(), error);
  lock_ = take_lock(std::filesystem::path(file_.path).concat(".lock"));
  read();
}

uint64_t Memo::get(Topic topic, std::string_view name) const {
  const auto found = records_.find(record_key(topic, name));
  return found == records_.end() ? 0 : found->second;
}

void Memo::set(Topic topic, std::string_view name, uint64_t value) {
  if (get(topic, name) == value) return;
  records_[record_key(topic, name)] = value;
  if (!owns()) return;
  std::vector<uint64_t> words;
  for (const auto& [key, each] : records_) words.insert(words.end(), {key, each});
  file_.write({reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]});
}

}  // namespace vkd
