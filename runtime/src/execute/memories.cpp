#include "execute/memories.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace vkd {
namespace {

// Up to here, a copy through staging costs more in commands than any memory type could in speed.
constexpr uint64_t kSharedBytes = uint64_t{1} << 20;

Home home_of(const schema::Memory& memory, uint64_t nbytes) {
  if (memory.on_host()) return Home::kHost;
  return nbytes <= kSharedBytes ? Home::kShared : Home::kDevice;
}

}  // namespace

uint64_t planned_device_bytes(const schema::Program& program) {
  uint64_t total = 0;
  for (const schema::Memory* memory : *program.memories()) {
    if (!memory->on_host()) total += memory->nbytes();
  }
  return total;
}

Memories::Memories(const schema::Program& program, Scalars& scalars, Device& device,
                   Staging& staging)
    : program_(program), scalars_(scalars), staging_(staging) {
  for (const schema::Memory* memory : *program.memories()) {
    const uint64_t nbytes = memory->nbytes();
    buffers_.push_back(std::make_unique<Buffer>(device, nbytes, home_of(*memory, nbytes)));
  }
}

Span Memories::resolve(const schema::Range& range) {
  return buffers_[range.memory()]->span(scalars_.size(range.offset()),
                                        scalars_.size(range.nbytes()));
}

bool Memories::has_room(const schema::Range& range) {
  return lies_within(scalars_.size(range.offset()), scalars_.size(range.nbytes()),
                     buffers_[range.memory()]->nbytes);
}

void Memories::reserve(const schema::Range& range) {
  const schema::Memory& memory = *program_.memories()->Get(range.memory());
  if (!memory.growable()) return;
  const uint64_t end = scalars_.size(range.offset()) + scalars_.size(range.nbytes());
  staging_.grow(buffers_[range.memory()], end, home_of(memory, end));
}

bool Memories::is_fixed(const schema::Range& range) const {
  return scalars_.is_constant(range.offset()) && scalars_.is_constant(range.nbytes()) &&
         !program_.memories()->Get(range.memory())->growable();
}

std::vector<Span> Memories::numbers_read_first() {
  const auto& methods = *program_.methods();
  std::vector<Span> first, later;
  for (uint32_t block = 0; block < program_.blocks()->size(); ++block) {
    bool is_first = std::any_of(methods.begin(), methods.end(),
                                [&](const schema::Method* each) { return each->body() == block; });
    for (const schema::Instruction* step : *program_.blocks()->Get(block)->instructions()) {
      if (const auto* read = step->action_as_Read()) {
        const schema::Range& source = *read->source();
        if (is_fixed(source)) (is_first ? first : later).push_back(resolve(source));
      } else if (!step->action_as_Check() && !step->action_as_Assign()) {
        is_first = false;
      }
    }
  }
  std::vector<Span> found;
  for (const Span& span : first) {
    const auto meets = [&](const Span& other) { return span.overlaps(other); };
    const auto meets_state = [&](const auto& state) { return meets(state.first); };
    if (span.nbytes <= kVectorBytes && std::any_of(state_.begin(), state_.end(), meets_state) &&
        std::none_of(later.begin(), later.end(), meets) &&
        std::none_of(found.begin(), found.end(), meets)) {
      found.push_back(span);
    }
  }
  return found;
}

void Memories::initialize(File& file) {
  for (const schema::Initializer* initializer : *program_.initializers()) {
    const Span span = resolve(*initializer->place());
    std::vector<uint8_t> pattern = file.read_blob(initializer->blob());
    expect(initializer->period() > 0 && initializer->period() <= pattern.size(),
           "an initial value has a wrong size");
    pattern.resize(initializer->period());
    staging_.fill(span, pattern);
    if (initializer->is_state()) state_.emplace_back(span, std::move(pattern));
  }
  staging_.mirror(numbers_read_first());
  if (!program_.seed()) return;
  std::random_device entropy;
  seed(uint64_t{entropy()} << 32 | entropy());
}

void Memories::reset() {
  for (const auto& [span, pattern] : state_) staging_.fill(span, pattern);
  seed(seed_);
}

void Memories::seed(uint64_t value) {
  if (!program_.seed()) return;
  seed_ = value;
  std::vector<uint8_t> bytes(sizeof value);
  std::memcpy(bytes.data(), &value, sizeof value);
  staging_.fill(resolve(*program_.seed()), bytes);
}

uint64_t Memories::nbytes() const {
  uint64_t total = 0;
  for (const auto& buffer : buffers_) total += buffer->nbytes;
  return total;
}

}  // namespace vkd
