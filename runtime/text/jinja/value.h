// The values of a chat template, which behave as Python's do.
#pragma once

#include <deque>
#include <memory>

#include "unicode.h"

namespace vkd::language::jinja {

struct Value;
using List = std::vector<Value>;

enum class Kind {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kDict,
  kNamespace,
  kFunction
};

struct Value {
  static Value none() { return {Kind::kNone, 0, 0, {}, nullptr}; }
  static Value boolean(bool value) { return {Kind::kBool, value, 1.0 * value, {}, nullptr}; }
  static Value whole(int64_t value) {
    return {Kind::kInteger, value, static_cast<double>(value), {}, nullptr};
  }
  static Value count(size_t value) { return whole(static_cast<int64_t>(value)); }
  static Value fraction(double value) { return {Kind::kFloat, 0, value, {}, nullptr}; }

  bool is(Kind other) const { return kind == other; }
  bool is_absent() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_sequence() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_true() const;
  // These throw if it is of another kind.
  int64_t as_integer() const;
  const Marked& as_string() const;

  Kind kind = Kind::kUndefined;
  int64_t integer = 0;  // also a function's number
  double real = 0;      // of any number
  std::shared_ptr<const Marked> string;
  List* items = nullptr;  // a dict and a namespace have each key before its value
};

struct Arguments {
  Value get(size_t index, std::string_view name, Value otherwise = {}) const;
  Value get(std::string_view name, Value otherwise = {}) const {
    return get(SIZE_MAX, name, std::move(otherwise));
  }
  // Without the first `count` of those that are given by position.
  Arguments after(size_t count) const;

  List positional;
  std::vector<std::pair<std::string, Value>> named;
};

// Owns what values point to, so that cycles and long chains are freed like anything else, and
// limits the time, memory and stack that one rendering takes.
class Heap {
 public:
  using Function = std::function<Value(const Arguments&)>;

  // One level of recursion.
  class Level {
   public:
    explicit Level(Heap& heap);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  explicit Heap(size_t budget) : budget_(budget) {}

  // For work or memory, in units of about a byte.
  void charge(size_t amount, size_t times = 1);
  void append(Marked& text, const Marked& more);
  Value string(Marked text);
  Value literal(std::string_view text) { return string({text, true}); }
  Value list(List items, Kind kind = Kind::kList);
  Value function(Function work);
  Value call(const Value& function, const Arguments& arguments);

 private:
  size_t budget_;
  int depth_ = 0;
  std::deque<List> lists_;
  std::deque<Function> functions_;
};

template <typename... Parts>
[[noreturn]] void misuse(const Parts&... parts) {
  fail(VKD_INVALID_INPUT, "the chat template fails: ", parts...);
}

[[noreturn]] void unsupported(const char* kind, std::string_view name);

// From JSON of either flavour.
template <typename AnyJson>
Value value_of(Heap& heap, const AnyJson& json, bool is_trusted) {
  if (json.is_boolean()) return Value::boolean(json.template get<bool>());
  if (json.is_number_integer()) return Value::whole(json.template get<int64_t>());
  if (json.is_number()) return Value::fraction(json.template get<double>());
  if (json.is_string()) {
    return heap.string({json.template get_ref<const std::string&>(), is_trusted});
  }
  if (!json.is_structured()) return Value::none();
  List items;
  for (auto each = json.begin(); each != json.end(); ++each) {
    if (json.is_object()) items.push_back(heap.string({each.key(), is_trusted}));
    items.push_back(value_of(heap, *each, is_trusted));
  }
  return heap.list(std::move(items), json.is_object() ? Kind::kDict : Kind::kList);
}

}  // namespace vkd::language::jinja
