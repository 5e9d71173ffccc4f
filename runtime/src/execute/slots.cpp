#include "execute/slots.h"

#include <algorithm>

#include "memory/tensors.h"

namespace vkd {
namespace {

// At its largest, or 0 if the port's memory grows with what comes.
uint64_t bound_of(const schema::Port& port, const schema::Program& program) {
  if (!port.place()) return 0;
  const schema::Memory& memory = *program.memories()->Get(port.place()->memory());
  auto nbytes = static_cast<double>(dtype_info(static_cast<int32_t>(port.dtype())).nbytes);
  for (const int64_t size : *port.max_shape()) {
    if (size <= 0) return 0;
    nbytes *= static_cast<double>(size);
  }
  const bool is_planned = !memory.growable() && nbytes <= static_cast<double>(memory.nbytes());
  return is_planned ? static_cast<uint64_t>(nbytes) : 0;
}

bool shares_memory(const Device& device) {
  const vkd_device_type type = device.description.type;
  const std::vector<uint32_t> types = memory_types(device.memory, type, UINT32_MAX, Home::kShared);
  return !types.empty() &&
         is_mapped(device.memory.memoryTypes[types[0]].propertyFlags, type, Home::kShared);
}

bool has_host_calls(const schema::Program& program) {
  for (const schema::Block* block : *program.blocks()) {
    for (const schema::Instruction* step : *block->instructions()) {
      if (step->action_as_HostCall()) return true;
    }
  }
  return false;
}

}  // namespace

Slots::Slots(const schema::Program& program, Device& device)
    : staging_bytes_(program.staging_bytes()) {
  const bool is_shared = shares_memory(device);
  uint64_t used = 0, most_staged = kAlignment;
  for (const schema::Method* method : *program.methods()) {
    std::vector<Span>& spans = spans_.emplace_back();
    for (const auto* ports : {method->inputs()->ports(), method->outputs()}) {
      uint64_t staged = 0;
      for (const schema::Port* port : *ports) {
        const uint64_t nbytes = bound_of(*port, program);
        const bool fits = is_shared && port->movable() && used + nbytes <= kMaxAllocation;
        spans.push_back({nullptr, used, fits ? nbytes : 0});
        (fits ? used : staged) += align_up(nbytes);
      }
      most_staged = std::max(most_staged, staged);
    }
  }
  if (used == 0) return;
  buffer_ = std::make_unique<Buffer>(device, used, Home::kShared);
  if (!buffer_->mapped) buffer_.reset();
  if (!buffer_) return;
  for (std::vector<Span>& spans : spans_) {
    for (Span& span : spans) span.buffer = span.nbytes != 0 ? buffer_.get() : nullptr;
  }
  if (!has_host_calls(program)) staging_bytes_ = std::min(staging_bytes_, most_staged);
}

}  // namespace vkd
