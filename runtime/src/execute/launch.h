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

struct Launch {
  const char* label = "";
  const Pipeline* pipeline = nullptr;
  std::vector<Access> accesses;  // of every operand, device addresses too
  std::vector<Bound> bound;      // one per binding of the pipeline
  std::array<uint32_t, kPushBytes / 4> push{};
  std::array<uint32_t, 2> grid{};
  double cost = 0;
};

// Gives the whole of the argument, resident or blob that an operand is a part of.
using Locate = std::function<Span(const schema::Operand&)>;

// Checks what does not depend on sizes.
void verify_dispatch(const schema::Dispatch& dispatch, const Scalars& scalars,
                     const Device& device);

// Adds one launch per repetition that has work to do.
void resolve(const schema::Dispatch& dispatch, const Pipelines& pipelines, const Device& device,
             Scalars& scalars, const Locate& locate, std::vector<Launch>& launches);

// At most 65,535 workgroups on an axis. Shaders skip the few that this may add.
std::array<uint32_t, 2> fold_grid(uint64_t workgroups);

}  // namespace vkd
