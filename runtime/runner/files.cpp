#include "files.h"

#include <cctype>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

namespace vkd::runner {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t held_signal = 0;

// Puts off the signals that would end the process while files are half written.
class HeldSignals {
 public:
  HeldSignals() {
    for (auto& [number, before] : held_) {
      before = std::signal(number, [](int caught) { held_signal = caught; });
      if (before == SIG_IGN) std::signal(number, SIG_IGN);
    }
#ifdef SIGXFSZ
    std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file sizes is an error like a full disk
#endif
  }
  ~HeldSignals() {
    for (const auto& [number, before] : held_) std::signal(number, before);
    if (held_signal) std::raise(held_signal);
  }

 private:
  std::pair<int, void (*)(int)> held_[2] = {{SIGINT, nullptr}, {SIGTERM, nullptr}};
};

[[noreturn]] void cannot(const char* verb, const fs::path& path, const std::string& reason) {
  throw std::runtime_error(std::string("cannot ") + verb + " '" + path.u8string() + "': " + reason);
}

// Changes to a folder, which are undone unless they are kept.
class Changes {
 public:
  Changes() = default;
  Changes(const Changes&) = delete;
  Changes& operator=(const Changes&) = delete;
  ~Changes() {
    std::error_code ignored;
    for (auto move = moves_.rbegin(); move != moves_.rend(); ++move) {
      fs::rename(move->second, move->first, ignored);
    }
    for (auto path = made_.rbegin(); path != made_.rend(); ++path) fs::remove(*path, ignored);
  }

  void make_folder(const fs::path& path) {
    std::error_code error;
    if (path.empty() || fs::is_directory(path, error)) return;
    if (path.has_relative_path()) make_folder(path.parent_path());
    if (fs::create_directory(path, error)) made_.push_back(path);
    if (error) cannot("make", path, error.message());
  }

  void write(const npy::Array& array, const fs::path& path, const fs::path& shown) {
    made_.push_back(path);
    std::ofstream stream(path, std::ios::binary);
    if (stream) npy::write(array, stream);
    if (stream) stream.close();
    if (!stream) cannot("write", shown, std::strerror(errno));
  }

  void replace(const fs::path& path, const fs::path& with) {
    std::error_code error;
    if (fs::is_directory(path, error)) cannot("write", path, "it is a directory");
    if (fs::exists(fs::symlink_status(path, error))) {
      move(path, replaced_.emplace_back(fs::path(with).concat(".old")), path);
    }
    move(with, path, path);
  }

  void keep() {
    moves_.clear();
    made_ = replaced_;
  }

 private:
  void move(const fs::path& from, const fs::path& to, const fs::path& shown) {
    std::error_code error;
    fs::rename(from, to, error);
    if (error) cannot("write", shown, error.message());
    moves_.emplace_back(from, to);
  }

  std::vector<fs::path> made_, replaced_;
  std::vector<std::pair<fs::path, fs::path>> moves_;
};

// A key is a model's own text, so it cannot name another folder, nor take another output's name on
// a system that ignores case.
std::vector<std::string> file_names(size_t count, const std::vector<std::string>& keys) {
  constexpr size_t kLongestKey = 200;
  std::vector<std::string> files;
  for (size_t i = 0; i < count; ++i) files.push_back("output_" + std::to_string(i));
  std::set<std::string> taken(files.begin(), files.end());
  for (size_t i = 0; i < keys.size(); ++i) {
    std::string name, folded;
    for (const char letter : keys[i]) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool is_kept = byte >= 128 || std::isalnum(byte) || byte == '-' || byte == '.';
      name += is_kept && !(name.empty() && byte == '.') ? letter : '_';
      folded += static_cast<char>(std::tolower(static_cast<unsigned char>(name.back())));
    }
    if (name.empty() || name.size() > kLongestKey) continue;
    if (taken.insert(folded).second) files.at(i) = name;
  }
  return files;
}

}  // namespace

npy::Array read_array(const std::string& name) {
  const fs::path path = fs::u8path(name);
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) cannot("read", path, "it is a directory");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) cannot("read", path, std::strerror(errno));
  try {
    return npy::read(stream);
  } catch (const std::runtime_error& error) {
    cannot("read", path, error.what());
  }
}

void write_arrays(const std::vector<npy::Array>& arrays, const std::string& name,
                  const std::vector<std::string>& keys) {
  const fs::path folder = fs::u8path(name);
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const std::vector<std::string> files = file_names(arrays.size(), keys);
  const auto final = [&](size_t i) { return folder / fs::u8path(files[i] + ".npy"); };
  const auto partial = [&](size_t i) {
    return folder / ("." + std::to_string(now) + "_" + std::to_string(i) + ".partial");
  };
  if (name.empty()) cannot("make", folder, "the name is empty");
  const HeldSignals signals;
  Changes changes;
  changes.make_folder(folder);
  for (size_t i = 0; i < arrays.size(); ++i) {
    changes.write(arrays[i], partial(i), final(i));
    if (held_signal) return;
  }
  for (size_t i = 0; i < arrays.size(); ++i) changes.replace(final(i), partial(i));
  changes.keep();
}

Draft::Draft(const std::string& path)
    : path_(fs::u8path(path)), partial_(fs::u8path(path + ".partial")) {
  std::error_code error;
  if (path.empty()) cannot("write", path_, "the name is empty");
  // Publishing replaces what is there, which must not happen to a device or a pipe.
  if (fs::exists(path_, error) && !fs::is_regular_file(fs::symlink_status(path_, error))) {
    cannot("write", path_, "it is not a regular file");
  }
}

Draft::~Draft() {
  std::error_code ignored;
  fs::remove(partial_, ignored);
}

void Draft::write(const std::string& text) const {
  std::ofstream stream(partial_, std::ios::binary);
  if (stream) stream << text;
  if (stream) stream.close();
  if (!stream) cannot("write", path_, std::strerror(errno));
}

void Draft::publish() const {
  std::error_code error;
  fs::rename(partial_, path_, error);
  if (error) cannot("write", path_, error.message());
}

}  // namespace vkd::runner
