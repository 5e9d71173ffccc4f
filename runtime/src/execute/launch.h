// Turns the dispatches of a file into launches: every size evaluated, every range checked.
#pragma once

#include <array>

#include "execute/barriers.h"
#include "format/scalars.h"
#include "vulkan/pipelines.h"

namespace vkd {

struct Bound {
  Span span;
  VkFormat texel;  // undefined for a storage buffer
};

// An operand that a self-check can compare. `number` is the schema's `Operand.tap`.
struct Tap {
  uint32_t number;
  Span span;
};

// The operations that one submission may have. Windows resets a device after 2 s, and these take a
// weak GPU a tenth of that.
constexpr double kSubmissionCost = 4e9;

struct Launch {
  uint64_t workgroups() const { return uint64_t{grid[0]} * grid[1]; }
  uint64_t nbytes() const;  // of all its operands

  const char* label = "";
  const Pipeline* pipeline = nullptr;  // null for a copy from the first access to the second
  std::vector<Access> accesses;        // of every operand, device addresses too
  std::vector<Bound> bound;            // one per binding of the pipeline
  std::array<uint32_t, kPushBytes / 4> push{};
  std::array<uint32_t, 2> grid{};
  std::array<uint32_t, 2> first{};  // workgroup, for a part of a dispatch
  std::vector<Tap> taps;
  uint64_t own_shader = 0;  // the key of the one that its target has for this
  double cost = 0;
  double share = 0;  // of one submission
};

// Gives the whole of the argument, resident or blob that an operand is a part of.
using Locate = std::function<Span(const schema::Operand&)>;

// Checks what does not depend on sizes.
void verify_dispatch(const schema::Dispatch& dispatch, const Scalars& scalars,
                     const Device& device);

// The operand of `own` that has the same role in their job; null if there is none.
const schema::Operand* counterpart(const schema::Operand& operand, const schema::Dispatch& own);

// Adds one launch per repetition that has work to do, whatever the condition is. `dispatch` is
// `own`, or one of another target that takes its place.
void resolve(const schema::Dispatch& dispatch, const schema::Dispatch& own,
             const Pipelines& pipelines, const Device& device, Scalars& scalars,
             const Locate& locate, std::vector<Launch>& launches);

// At most 65,535 workgroups on an axis. Shaders skip the few that this may add.
std::array<uint32_t, 2> fold_grid(uint64_t workgroups);

}  // namespace vkd
