#include "jinja/value.h"

#include <algorithm>

namespace vkd::language::jinja {
namespace {

// A level takes up to about a kilobyte, and some systems give a thread 512.
constexpr int kMostLevels = 256;
constexpr size_t kStepCost = 4;

}  // namespace

bool Value::is_true() const {
  if (is(Kind::kString)) return string->size() > 0;
  if (is_sequence() || is(Kind::kDict)) return !items->empty();
  return is_number() ? real != 0 : !is_absent();
}

int64_t Value::as_integer() const {
  if (!is_whole()) misuse("a whole number is needed");
  return integer;
}

const Marked& Value::as_string() const {
  if (!is(Kind::kString)) misuse("a string is needed");
  return *string;
}

Value Arguments::get(size_t index, std::string_view name, Value otherwise) const {
  if (index < positional.size()) return positional[index];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return otherwise;
}

Arguments Arguments::after(size_t count) const {
  const auto skipped = static_cast<ptrdiff_t>(std::min(count, positional.size()));
  return {{positional.begin() + skipped, positional.end()}, named};
}

Heap::Level::Level(Heap& heap) : heap_(heap) {
  heap.charge(kStepCost);
  if (heap.depth_ == kMostLevels) misuse("it nests over ", kMostLevels, " levels deep");
  ++heap.depth_;
}

void Heap::charge(size_t amount, size_t times) {
  if (times && amount > budget_ / times) misuse("it takes too long for this conversation");
  budget_ -= amount * times;
}

void Heap::append(Marked& text, const Marked& more) {
  charge(more.size() + 1);
  text.add(more);
}

Value Heap::string(Marked text) {
  charge(text.size() + kStepCost);
  return {Kind::kString, 0, 0, std::make_shared<const Marked>(std::move(text)), nullptr};
}

Value Heap::list(List items, Kind kind) {
  charge(items.size() + 1, sizeof(Value));
  return {kind, 0, 0, {}, &lists_.emplace_back(std::move(items))};
}

Value Heap::function(Function work) {
  charge(2, sizeof work);
  functions_.push_back(std::move(work));
  return {Kind::kFunction, static_cast<int64_t>(functions_.size() - 1), 0, {}, nullptr};
}

Value Heap::call(const Value& function, const Arguments& arguments) {
  if (!function.is(Kind::kFunction)) misuse("it calls what is no function");
  return functions_[static_cast<size_t>(function.integer)](arguments);
}

void unsupported(const char* kind, std::string_view name) {
  fail(VKD_UNSUPPORTED, "the chat template uses the ", kind, " '", name,
       "', which is not supported");
}

}  // namespace vkd::language::jinja
