#include "vulkan/process.h"

#include <atomic>

#include "error.h"

#ifndef _WIN32
#include <unistd.h>
#endif

namespace vkd {
namespace {

long process_id() {
#ifdef _WIN32
  return 1;
#else
  return getpid();
#endif
}

// A child never frees the modules that it inherits, so their claims stand for all its life.
std::atomic<size_t> claims{0};
std::atomic<long> claimant{0};

}  // namespace

ProcessClaim::ProcessClaim() {
  refuse_if_forked();
  claimant = process_id();
  ++claims;
}

ProcessClaim::~ProcessClaim() { --claims; }

bool was_forked() { return claims != 0 && claimant != process_id(); }

void refuse_if_forked() {
  if (!was_forked()) return;
  fail(VKD_INVALID_ARGUMENT,
       "this process was forked while a module was loaded, and Vulkan drivers do not survive "
       "that; start it with 'spawn' or 'forkserver', or fork before loading");
}

}  // namespace vkd
