#include "jinja/operators.h"

#include <algorithm>
#include <cmath>

namespace vkd::language::jinja {
namespace {

bool contains(Heap& heap, const Value& whole, const Value& part) {
  if (whole.is(Kind::kString)) {
    return find_in(heap, whole.string->bytes, part.as_string().bytes) != std::string::npos;
  }
  const List all = elements_of(heap, whole);
  return std::any_of(all.begin(), all.end(), [&](auto& x) { return is_equal(heap, x, part); });
}

Value joined(Heap& heap, const List& parts, size_t times) {
  Marked text;
  List items;
  for (size_t turn = 0; turn < times; ++turn) {
    for (const Value& part : parts) {
      if (part.is(Kind::kString)) {
        heap.append(text, *part.string);
      } else {
        heap.charge(part.items->size() + 1, sizeof part);
        items.insert(items.end(), part.items->begin(), part.items->end());
      }
    }
  }
  const Kind kind = parts[0].kind;
  return kind == Kind::kString ? heap.string(std::move(text)) : heap.list(std::move(items), kind);
}

double on_numbers(std::string_view name, double a, double b) {
  if (name == "Add") return a + b;
  if (name == "Sub") return a - b;
  if (name == "Mul") return a * b;
  if (name == "Pow") return std::pow(a, b);
  if (b == 0) misuse("it divides by zero");
  if (name == "Div") return a / b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return name == "Mod" ? rest : std::round((a - rest) / b);
}

// The offset of each character, and then the end.
std::vector<size_t> offsets_of(Heap& heap, const std::string& text) {
  heap.charge(text.size(), sizeof(size_t));
  std::vector<size_t> offsets{0};
  for (size_t at = 0; at < text.size();) offsets.push_back(at += character_at(text, at).nbytes);
  return offsets;
}

}  // namespace

bool is_equal(Heap& heap, const Value& a, const Value& b) {
  const Heap::Level level(heap);
  if (a.is_whole() && b.is_whole()) return a.integer == b.integer;
  if (a.is_number() && b.is_number()) return a.real == b.real;
  if (a.kind != b.kind) return false;
  if (a.is(Kind::kString)) {
    heap.charge(std::min(a.string->size(), b.string->size()) / 16);
    return a.string->bytes == b.string->bytes;
  }
  if (!a.is_sequence() && !a.is(Kind::kDict)) return a.items == b.items && a.integer == b.integer;
  const List& items = *a.items;
  if (items.size() != b.items->size()) return false;
  for (size_t at = 0; at < items.size(); ++at) {
    const Value* const other = a.is_sequence() ? &(*b.items)[at] : entry_of(heap, b, items[at++]);
    if (!other || !is_equal(heap, items[at], *other)) return false;
  }
  return true;
}

bool is_less(Heap& heap, const Value& a, const Value& b) {
  const Heap::Level level(heap);
  if (a.is_number() && b.is_number()) return a.real < b.real;
  if (a.is(Kind::kString) && b.is(Kind::kString)) {
    heap.charge(a.string->size() / 16);
    return a.string->bytes < b.string->bytes;
  }
  if (!a.is_sequence() || a.kind != b.kind) misuse("it compares values that have no order");
  return std::lexicographical_compare(a.items->begin(), a.items->end(), b.items->begin(),
                                      b.items->end(),
                                      [&](auto& x, auto& y) { return is_less(heap, x, y); });
}

bool compare(Heap& heap, std::string_view name, const Value& a, const Value& b) {
  if (name == "eq" || name == "ne") return is_equal(heap, a, b) == (name == "eq");
  if (name == "in" || name == "notin") return contains(heap, b, a) == (name == "in");
  const bool holds = starts_with(name, "lt") ? is_less(heap, a, b) : is_less(heap, b, a);
  return holds || (name.size() > 2 && is_equal(heap, a, b));
}

Value calculate(Heap& heap, std::string_view name, const Value& a, const Value& b) {
  const auto has_parts = [](const Value& x) { return x.is(Kind::kString) || x.is_sequence(); };
  if (name == "Add" && has_parts(a) && a.kind == b.kind) return joined(heap, {a, b}, 1);
  if (name == "Mul" && has_parts(b) && a.is_whole()) return calculate(heap, name, b, a);
  if (name == "Mul" && has_parts(a)) {
    return joined(heap, {a}, static_cast<size_t>(std::max<int64_t>(b.as_integer(), 0)));
  }
  if (name == "Mod" && a.is(Kind::kString)) unsupported("operator on strings", "%");
  if (!a.is_number() || !b.is_number()) misuse("its operator ", name, " has the wrong operands");
  const double result = on_numbers(name, a.real, b.real);
  if (!a.is_whole() || !b.is_whole() || name == "Div" || (name == "Pow" && b.real < 0)) {
    return Value::fraction(result);
  }
  // Up to here a double holds every whole number.
  if (std::max({std::abs(a.real), std::abs(b.real), std::abs(result)}) >= 0x1p53) {
    unsupported("kind of number", "integer beyond 2^53");
  }
  return Value::whole(static_cast<int64_t>(result));
}

List elements_of(Heap& heap, const Value& value) {
  List all;
  if (value.is(Kind::kString)) {
    const std::vector<size_t> offsets = offsets_of(heap, value.string->bytes);
    heap.charge(offsets.size(), sizeof(Value) + sizeof(Marked));
    for (size_t i = 1; i < offsets.size(); ++i) {
      all.push_back(heap.string(value.string->part(offsets[i - 1], offsets[i])));
    }
  } else if (value.is_sequence() || value.is(Kind::kDict)) {
    heap.charge(value.items->size(), 4);
    const size_t step = value.is_sequence() ? 1 : 2;
    for (size_t at = 0; at < value.items->size(); at += step) all.push_back((*value.items)[at]);
  } else if (!value.is(Kind::kUndefined)) {
    misuse("it goes through a value that has no elements");
  }
  return all;
}

size_t length_of(Heap& heap, const Value& value) {
  if (value.is(Kind::kString)) return offsets_of(heap, value.string->bytes).size() - 1;
  return value.is_sequence() ? value.items->size() : elements_of(heap, value).size();
}

Value* entry_of(Heap& heap, const Value& mapping, const Value& key) {
  List& items = *mapping.items;
  for (size_t at = 0; at < items.size(); at += 2) {
    if (is_equal(heap, items[at], key)) return &items[at + 1];
  }
  return nullptr;
}

void set_entry(Heap& heap, const Value& mapping, const Value& key, Value value) {
  if (Value* const entry = entry_of(heap, mapping, key)) {
    *entry = std::move(value);
  } else {
    heap.charge(2, sizeof value);
    mapping.items->insert(mapping.items->end(), {key, std::move(value)});
  }
}

Value item_of(Heap& heap, const Value& whole, const Value& key) {
  if (whole.is(Kind::kUndefined)) misuse("it looks into a value that is undefined");
  if (whole.is(Kind::kDict) || whole.is(Kind::kNamespace)) {
    const Value* const entry = entry_of(heap, whole, key);
    return entry ? *entry : Value();
  }
  if (!key.is_whole() || !(whole.is_sequence() || whole.is(Kind::kString))) return {};
  const auto count = static_cast<int64_t>(length_of(heap, whole));
  const int64_t at = key.integer + (key.integer < 0 ? count : 0);
  if (at < 0 || at >= count) return {};
  if (whole.is_sequence()) return (*whole.items)[static_cast<size_t>(at)];
  return slice_of(heap, whole, Value::whole(at), Value::whole(at + 1), {});
}

Value slice_of(Heap& heap, const Value& whole, const Value& start, const Value& stop,
               const Value& step) {
  std::vector<size_t> offsets;
  if (!whole.is_sequence()) offsets = offsets_of(heap, whole.as_string().bytes);
  const auto count = static_cast<int64_t>(whole.items ? whole.items->size() : offsets.size() - 1);
  const int64_t stride =
      step.is_absent() ? 1 : std::clamp(step.as_integer(), -count - 1, count + 1);
  if (stride == 0) misuse("a slice has a step of 0");
  const int64_t least = stride < 0 ? -1 : 0, most = count + least;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is_absent()) return is_low ? least : most;
    return std::clamp(given.as_integer() + (given.integer < 0 ? count : 0), least, most);
  };
  Marked text;
  List items;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t at = bound(start, stride > 0); stride > 0 ? at < end : at > end; at += stride) {
    const auto index = static_cast<size_t>(at);
    whole.items ? items.push_back((*whole.items)[index])
                : text.add(*whole.string, offsets[index], offsets[index + 1]);
  }
  return whole.items ? heap.list(std::move(items), whole.kind) : heap.string(std::move(text));
}

size_t find_in(Heap& heap, std::string_view text, std::string_view part, size_t from) {
  const size_t searched = text.size() - std::min(from, text.size());
  if (part.size() > 64) heap.charge(searched, part.size() / 64);
  const size_t found = text.find(part, from);
  heap.charge(found == text.npos ? searched : found - from + 1);
  return found;
}

}  // namespace vkd::language::jinja
