#include "isolation.h"

#ifdef _WIN32

namespace vkd::runner {

Outcome run_isolated(const std::function<void(const Send&)>& work, int) {
  Outcome outcome;
  work([&](const Message& message) { outcome.messages.push_back(message); });
  return outcome;
}

}  // namespace vkd::runner

#else

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace vkd::runner {
namespace {

// A message is its kind and its body, each after its size. One without a kind is the last.
void write_part(std::FILE* pipe, const std::string& part) {
  const size_t size = part.size();
  std::fwrite(&size, sizeof size, 1, pipe);
  std::fwrite(part.data(), 1, size, pipe);
}

bool read_part(const std::string& bytes, size_t& at, std::string& part) {
  size_t size;
  if (bytes.size() - at < sizeof size) return false;
  std::memcpy(&size, &bytes[at], sizeof size);
  at += sizeof size;
  if (bytes.size() - at < size) return false;
  part = bytes.substr(at, size);
  at += size;
  return true;
}

// An exception must not reach the parent's handlers, which the child has a copy of.
[[noreturn]] void be_child(const std::function<void(const Send&)>& work, int descriptor) noexcept {
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  std::FILE* const pipe = fdopen(descriptor, "w");
  const Send send = [pipe](const Message& message) {
    write_part(pipe, message.kind);
    write_part(pipe, message.body);
    std::fflush(pipe);
  };
  work(send);
  send({});
  _exit(0);
}

// Reads until the child closes the pipe, or gives false once it has been silent for too long.
bool listen(int descriptor, int patience, std::string& bytes) {
  const auto milliseconds = static_cast<int>(std::min<double>(patience * 1e3, INT_MAX));
  for (char piece[1 << 16];;) {
    pollfd wanted{descriptor, POLLIN, 0};
    const int ready = poll(&wanted, 1, milliseconds);
    if (ready == 0) return false;
    const ssize_t count = ready < 0 ? -1 : read(descriptor, piece, sizeof piece);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return true;
    bytes.append(piece, static_cast<size_t>(count));
  }
}

// Gives the signal that ended the child, or 0. One that is stuck in the kernel's driver cannot die,
// and is left behind.
int reap(pid_t child) {
  constexpr int kPauseMs = 5, kPauses = 2000;
  int status = 0;
  for (int i = 0; i < kPauses && waitpid(child, &status, WNOHANG) == 0; ++i)
    poll(nullptr, 0, kPauseMs);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace

Outcome run_isolated(const std::function<void(const Send&)>& work, int patience) {
  int ends[2];
  std::fflush(nullptr);
  const pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) be_child(work, ends[1]);

  std::string bytes;
  const bool has_ended = listen(ends[0], patience, bytes);
  close(ends[0]);
  if (!has_ended) kill(child, SIGKILL);
  const int signal = reap(child);

  Outcome outcome{{}, has_ended ? Ending::kCrashed : Ending::kHung, has_ended ? signal : 0};
  Message message;
  for (size_t at = 0; read_part(bytes, at, message.kind) && read_part(bytes, at, message.body);) {
    if (message.kind.empty()) {
      outcome.ending = Ending::kFinished;
    } else {
      outcome.messages.push_back(std::move(message));
    }
  }
  return outcome;
}

}  // namespace vkd::runner

#endif
