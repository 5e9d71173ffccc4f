#include "execute/unrolling.h"

namespace vkd {
namespace {

// A loop that is longer than these allow takes turns with its recordings, and waits between them.
constexpr size_t kMostCommands = 8192, kMostPieces = 32;

}  // namespace

std::vector<bool> blocks_without_waits(const schema::Program& program) {
  using schema::Action;
  std::vector<bool> found;
  for (const schema::Block* block : *program.blocks()) {
    bool is_free = true;
    for (const schema::Instruction* step : *block->instructions()) {
      if (const auto* branch = step->action_as_Branch()) {
        is_free &= found[branch->then_block()] && found[branch->else_block()];
      } else if (const auto* loop = step->action_as_Loop()) {
        is_free &= found[loop->test()] && found[loop->body()];
      } else {
        const Action action = step->action_type();
        is_free &= action != Action::Read && action != Action::HostCall && action != Action::Poison;
      }
    }
    found.push_back(is_free);
  }
  return found;
}

void Unrolling::begin() {
  clear();
  next_ = recordings_.begin();
}

void Unrolling::clear() {
  weight_ = 0;
  steps_.clear();
  spans_.clear();
  numbers_.clear();
}

void Unrolling::add_call(Delegate& delegate, const std::vector<Span>& arguments,
                         const std::vector<Number>& scalars) {
  spans_.insert(spans_.end(), arguments.begin(), arguments.end());
  numbers_.insert(numbers_.end(), scalars.begin(), scalars.end());
  weight_ += delegate.count_launches(scalars);
  add(&delegate);
}

void Unrolling::add_copy(const Span& source, const Span& destination) {
  spans_.insert(spans_.end(), {source, destination});
  add(nullptr);
}

void Unrolling::add(Delegate* delegate) {
  steps_.push_back({delegate, spans_.size(), numbers_.size()});
  if (++weight_ >= kMostCommands) flush();
}

std::vector<Launch> Unrolling::launches() const {
  std::vector<Launch> all;
  const Span* spans = spans_.data();
  const Number* numbers = numbers_.data();
  for (const Step& step : steps_) {
    const std::vector<Span> arguments(spans, spans_.data() + step.spans_end);
    const std::vector<Number> scalars(numbers, numbers_.data() + step.numbers_end);
    spans += arguments.size();
    numbers += scalars.size();
    if (!step.delegate) {
      all.emplace_back().accesses = {{arguments[0], false}, {arguments[1], true}};
      continue;
    }
    for (Launch& launch : kernels_.launches(*step.delegate, arguments, scalars, scalars)) {
      all.push_back(std::move(launch));
    }
  }
  return all;
}

void Unrolling::flush() {
  if (steps_.empty()) return;
  fingerprint_.clear();
  for (const Step& step : steps_) fingerprint_.add(reinterpret_cast<uintptr_t>(step.delegate));
  for (const Span& span : spans_) fingerprint_.add(span);
  for (const Number& number : numbers_) fingerprint_.add(number.bits());
  if (next_ == recordings_.end()) {
    const bool is_full = recordings_.size() == kMostPieces;
    next_ = is_full ? recordings_.begin() : recordings_.emplace(next_, kernels_.device);
  }
  Recording& recording = *next_++;
  kernels_.stream.release(recording);
  if (!recording.matches(fingerprint_)) recording.record(fingerprint_, {}, launches());
  kernels_.stream.enqueue(recording);
  clear();
}

}  // namespace vkd
