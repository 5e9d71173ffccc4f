#include "jinja/builtins.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <initializer_list>

#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace vkd::language::jinja {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

List pairs_of(Heap& heap, const Value& dict) {
  if (dict.is(Kind::kUndefined)) return {};
  if (!dict.is(Kind::kDict)) misuse("a mapping is needed");
  List pairs;
  for (auto at = dict.items->begin(); at != dict.items->end(); at += 2) {
    pairs.push_back(heap.list({at[0], at[1]}, Kind::kTuple));
  }
  return pairs;
}

// Along a path such as "function.name"; the value itself without one.
Value at_path(Heap& heap, Value value, const Value& path) {
  if (!path.is(Kind::kString)) return path.is_absent() ? value : item_of(heap, value, path);
  const Value keys = string_method(heap, *path.string, "split", {{heap.literal(".")}, {}});
  for (const Value& key : *keys.items) value = item_of(heap, value, key);
  return value;
}

Value sort_key(Heap& heap, const Value& value, const Value& path, const Value& heeds_case) {
  const Value key = at_path(heap, value, path);
  const bool folds = key.is(Kind::kString) && !heeds_case.is_true();
  return folds ? string_method(heap, *key.string, "lower", {}) : key;
}

List sorted(Heap& heap, List all, const Value& path, const Value& heeds_case, bool descends) {
  std::stable_sort(all.begin(), all.end(), [&](const Value& a, const Value& b) {
    return is_less(heap, sort_key(heap, descends ? b : a, path, heeds_case),
                   sort_key(heap, descends ? a : b, path, heeds_case));
  });
  return all;
}

List selected(Heap& heap, std::string_view name, const List& all, const Arguments& given) {
  const size_t first = name.size() > 6;  // `selectattr` and `rejectattr` start with a path
  const Value test = given.get(first, "");
  List kept;
  for (const Value& each : all) {
    const Value value = at_path(heap, each, first ? given.get(0, "") : Value());
    const bool passes =
        test.is_absent() ? value.is_true()
                         : passes_test(heap, test.as_string().bytes, value, given.after(first + 1));
    if (passes == starts_with(name, "select")) kept.push_back(each);
  }
  return kept;
}

List mapped(Heap& heap, List all, const Arguments& given) {
  for (Value& each : all) {
    if (!given.positional.empty()) {
      each = apply_filter(heap, given.positional[0].as_string().bytes, each, given.after(1));
    } else if ((each = at_path(heap, each, given.get("attribute"))).is(Kind::kUndefined)) {
      each = given.get("default");
    }
  }
  return all;
}

List unique(Heap& heap, const List& all, const Arguments& given) {
  const Value seen = heap.list({}, Kind::kDict);
  List kept;
  for (const Value& each : all) {
    const Value key =
        sort_key(heap, each, given.get(1, "attribute"), given.get(0, "case_sensitive"));
    if (!entry_of(heap, seen, key)) kept.push_back(each);
    set_entry(heap, seen, key, {});
  }
  return kept;
}

Value indented(Heap& heap, const Value& text, const Arguments& given) {
  Value margin = given.get(0, "width", Value::whole(4));
  if (margin.is_whole()) margin = calculate(heap, "Mul", heap.literal(" "), margin);
  const List& lines =
      *string_method(heap, text.as_string(), "split", {{heap.literal("\n")}, {}}).items;
  Marked result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.add({"\n", true});
    if (is_first ? given.get(1, "first").is_true()
                 : line.is_true() || given.get(2, "blank").is_true()) {
      heap.append(result, margin.as_string());
    }
    heap.append(result, *line.string);
  }
  return heap.string(std::move(result));
}

Value number_in(Heap& heap, const Value& value, bool is_whole, const Arguments& given) {
  double real = value.is_number() ? value.real : NAN;
  if (value.is(Kind::kString)) {
    const Value text = string_method(heap, *value.string, "strip", {});
    const Json number = Json::parse(text.string->bytes, nullptr, false);
    if (number.is_number()) real = number.get<double>();
  }
  if (std::isnan(real) || (is_whole && std::abs(real) >= 0x1p63)) {
    return given.get(0, "default", is_whole ? Value::whole(0) : Value::fraction(0));
  }
  return is_whole ? Value::whole(static_cast<int64_t>(real)) : Value::fraction(real);
}

Value filter_of_elements(Heap& heap, std::string_view name, List all, const Arguments& given) {
  if (name == "first" || name == "last") {
    return all.empty() ? Value() : name == "first" ? all.front() : all.back();
  }
  if (name == "min" || name == "max") {
    all =
        sorted(heap, all, given.get(1, "attribute"), given.get(0, "case_sensitive"), name == "max");
    return all.empty() ? Value() : all.front();
  }
  if (name == "join") {
    for (Value& each : all) {
      each = heap.string(text_of(heap, at_path(heap, each, given.get(1, "attribute"))));
    }
    return string_method(heap, text_of(heap, given.get(0, "d")), name, {{heap.list(all)}, {}});
  }
  if (name == "sum") {
    Value total = given.get(1, "start", Value::whole(0));
    for (const Value& each : all) {
      total = calculate(heap, "Add", total, at_path(heap, each, given.get(0, "attribute")));
    }
    return total;
  }
  if (name == "sort") {
    return heap.list(sorted(heap, all, given.get(2, "attribute"), given.get(1, "case_sensitive"),
                            given.get(0, "reverse").is_true()));
  }
  if (name == "map") return heap.list(mapped(heap, all, given));
  if (name == "unique") return heap.list(unique(heap, all, given));
  if (name == "reverse") return heap.list({all.rbegin(), all.rend()});
  return heap.list(name == "list" ? all : selected(heap, name, all, given));
}

Value dict_method(Heap& heap, const Value& dict, std::string_view name, const Arguments& given) {
  if (name == "get") {
    const Value* const entry = entry_of(heap, dict, given.get(0, ""));
    return entry ? *entry : given.get(1, "", Value::none());
  }
  List pairs = pairs_of(heap, dict);
  if (name != "items") {
    for (Value& pair : pairs) pair = Value((*pair.items)[name == "values"]);
  }
  return heap.list(std::move(pairs));
}

Value range(Heap& heap, const Arguments& given) {
  const bool has_start = given.positional.size() > 1;
  const int64_t stop = given.get(has_start, "").as_integer();
  const Value step = given.get(2, "", Value::whole(1));
  if (step.as_integer() == 0) misuse("a range has a step of 0");
  List all;
  for (Value at = has_start ? given.positional[0] : Value::whole(0);
       step.integer > 0 ? at.as_integer() < stop : at.as_integer() > stop;
       at = calculate(heap, "Add", at, step)) {
    heap.charge(sizeof at);
    all.push_back(at);
  }
  return heap.list(std::move(all));
}

Value mapping(Heap& heap, Kind kind, const Arguments& given) {
  const Value result = heap.list({}, kind);
  for (const Value& pair : pairs_of(heap, given.get(0, ""))) {
    set_entry(heap, result, (*pair.items)[0], (*pair.items)[1]);
  }
  for (const auto& [name, value] : given.named) set_entry(heap, result, heap.literal(name), value);
  return result;
}

Value time_now(Heap& heap, const Marked& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
#ifdef _WIN32
  localtime_s(&local, &now);
#else
  localtime_r(&now, &local);
#endif
  char text[256];
  const size_t nbytes = std::strftime(text, sizeof text, format.bytes.c_str(), &local);
  return heap.string({{text, nbytes}, false});
}

}  // namespace

Value apply_filter(Heap& heap, std::string_view name, const Value& value, const Arguments& given) {
  const Heap::Level level(heap);
  if (is_among(name, {"default", "d"})) {
    const bool lacks =
        given.get(1, "boolean").is_true() ? !value.is_true() : value.is(Kind::kUndefined);
    return lacks ? given.get(0, "default_value", heap.literal("")) : value;
  }
  if (is_among(name, {"length", "count"})) return Value::count(length_of(heap, value));
  if (is_among(name, {"string", "safe"})) return heap.string(text_of(heap, value));
  if (is_among(name, {"trim", "upper", "lower", "capitalize", "title", "replace"})) {
    return string_method(heap, text_of(heap, value), name == "trim" ? "strip" : name, given);
  }
  if (is_among(name, {"int", "float"})) return number_in(heap, value, name == "int", given);
  if (name == "abs") return calculate(heap, "Mul", value, Value::whole(value.real < 0 ? -1 : 1));
  if (name == "tojson") return heap.string(json_of(heap, value, given));
  if (name == "indent") return indented(heap, value, given);
  if (name == "items") return heap.list(pairs_of(heap, value));
  if (name == "dictsort") {
    const Value by = Value::whole(text_of(heap, given.get(1, "by")).bytes == "value");
    return heap.list(sorted(heap, pairs_of(heap, value), by, given.get(0, "case_sensitive"),
                            given.get(2, "reverse").is_true()));
  }
  if (name == "reverse" && value.is(Kind::kString)) {
    return slice_of(heap, value, {}, {}, Value::whole(-1));
  }
  const bool chooses = is_among(name, {"select", "reject", "selectattr", "rejectattr", "map"});
  if (chooses && !value.is_true()) return heap.list({});
  if (!chooses && !is_among(name, {"list", "first", "last", "min", "max", "join", "sum", "sort",
                                   "unique", "reverse"})) {
    unsupported("filter", name);
  }
  return filter_of_elements(heap, name, elements_of(heap, value), given);
}

bool passes_test(Heap& heap, std::string_view name, const Value& value, const Arguments& given) {
  static constexpr std::pair<std::string_view, Kind> kKinds[] = {
      {"undefined", Kind::kUndefined}, {"none", Kind::kNone},        {"boolean", Kind::kBool},
      {"integer", Kind::kInteger},     {"float", Kind::kFloat},      {"string", Kind::kString},
      {"mapping", Kind::kDict},        {"callable", Kind::kFunction}};
  static constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"eq", "eq"},   {"==", "eq"},   {"equalto", "eq"}, {"ne", "ne"},
      {"!=", "ne"},   {"lt", "lt"},   {"<", "lt"},       {"lessthan", "lt"},
      {"le", "lteq"}, {"<=", "lteq"}, {"gt", "gt"},      {">", "gt"},
      {"ge", "gteq"}, {">=", "gteq"}, {"in", "in"},      {"greaterthan", "gt"}};
  const Value other = given.get(0, "");
  for (const auto& [test, kind] : kKinds) {
    if (name == test) return value.is(kind);
  }
  for (const auto& [test, comparison] : kComparisons) {
    if (name == test) return compare(heap, comparison, value, other);
  }
  if (name == "defined") return !value.is(Kind::kUndefined);
  if (name == "number") return value.is_number();
  if (name == "sameas") return value.kind == other.kind && is_equal(heap, value, other);
  if (is_among(name, {"true", "false"})) {
    return value.is(Kind::kBool) && value.is_true() == (name == "true");
  }
  if (is_among(name, {"iterable", "sequence"})) {
    return value.is_sequence() || value.is(Kind::kString) || value.is(Kind::kDict) ||
           value.is(Kind::kUndefined);
  }
  if (!is_among(name, {"odd", "even", "divisibleby"})) unsupported("test", name);
  const Value divisor = name == "divisibleby" ? other : Value::whole(2);
  return calculate(heap, "Mod", value, divisor).real == (name == "odd");
}

Value attribute_of(Heap& heap, const Value& whole, const std::string& name) {
  if (whole.is(Kind::kDict) && is_among(name, {"get", "items", "keys", "values"})) {
    return heap.function([&heap, whole, name](const Arguments& given) {
      return dict_method(heap, whole, name, given);
    });
  }
  return item_of(heap, whole, heap.literal(name));
}

Value global_function(Heap& heap, std::string_view name) {
  if (!is_among(name, {"range", "namespace", "dict", "strftime_now", "raise_exception"})) return {};
  return heap.function([&heap, name = std::string(name)](const Arguments& given) {
    if (name == "range") return range(heap, given);
    if (name == "strftime_now") return time_now(heap, given.get(0, "format").as_string());
    if (name == "raise_exception") {
      fail(VKD_INVALID_INPUT, "the chat template refuses this conversation: ",
           text_of(heap, given.get(0, "message")).bytes);
    }
    return mapping(heap, name == "dict" ? Kind::kDict : Kind::kNamespace, given);
  });
}

}  // namespace vkd::language::jinja
