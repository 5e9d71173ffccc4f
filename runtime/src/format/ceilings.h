// The most that a program may ask for. docs/format.md lists these.
#pragma once

#include "error.h"

namespace vkd {

struct Ceiling {
  uint64_t most;
  const char* what;

  void enforce(uint64_t count) const {
    if (count <= most) return;
    fail(VKD_UNSUPPORTED, "the program has ", count, " ", what, ", and the limit is ", most);
  }
};

constexpr Ceiling kFileBytes{uint64_t{1} << 40, "bytes in its file"};
constexpr Ceiling kTableBytes{1 << 30, "bytes in one table"};
constexpr Ceiling kPackBytes{1 << 30, "bytes in one pack"};
constexpr Ceiling kUnpackedBytes{uint64_t{1} << 31, "bytes in the packs of one target"};
constexpr Ceiling kShaderBytes{64 << 20, "bytes in one shader"};
constexpr Ceiling kMemoryBytes{uint64_t{1} << 36, "bytes in one tensor or arena"};
constexpr Ceiling kRank{VKD_MAX_RANK, "axes in one tensor"};
// Half of the allocations that Vulkan guarantees; constants and the application need some too.
constexpr Ceiling kMemories{2048, "memories"};
constexpr Ceiling kMethods{4096, "methods"};
constexpr Ceiling kAttachedBytes{1 << 28, "bytes in its attachments"};
constexpr Ceiling kPorts{65536, "inputs or outputs in one call"};
constexpr Ceiling kPartitions{65536, "partitions"};
constexpr Ceiling kTargets{256, "targets"};
constexpr Ceiling kTrials{64, "runs in the self-check of one partition"};
constexpr Ceiling kPatternBytes{1 << 16, "bytes in a pattern of its self-check"};
constexpr Ceiling kInstructions{1 << 20, "instructions"};
constexpr Ceiling kLaunches{1 << 17, "dispatches in one call of a partition"};
constexpr Ceiling kVariables{1 << 20, "variables"};
constexpr Ceiling kNesting{64, "levels of control flow"};
constexpr Ceiling kScalarDepth{512, "levels in one shape expression"};

}  // namespace vkd
