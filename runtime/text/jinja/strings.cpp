#include "jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

#include "jinja/operators.h"
#include "jinja/printing.h"

namespace vkd::language::jinja {
namespace {

constexpr size_t kNowhere = std::string::npos;

bool is_space(int32_t code) {
  const utf8proc_property_t& about = *utf8proc_get_property(code);
  return about.category == UTF8PROC_CATEGORY_ZS || about.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         about.bidi_class == UTF8PROC_BIDI_CLASS_B || about.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

// The end of the run of spaces, or of other characters, that starts at `at`.
size_t end_of_run(const std::string& text, size_t at, bool of_spaces) {
  for (Character c; at < text.size() && is_space((c = character_at(text, at)).code) == of_spaces;) {
    at += c.nbytes;
  }
  return at;
}

Marked stripped(Heap& heap, const Marked& text, const Value& letters, bool left, bool right) {
  const auto goes = [&](const Character& each, size_t at) {
    if (letters.is_absent()) return is_space(each.code);
    return find_in(heap, letters.as_string().bytes, text.bytes.substr(at, each.nbytes)) != kNowhere;
  };
  size_t start = 0, end = text.size();
  for (Character c; left && start < end && goes(c = character_at(text.bytes, start), start);) {
    start += c.nbytes;
  }
  for (Character c; right && start < end; end -= c.nbytes) {
    c = character_before(text.bytes, end);
    if (!goes(c, end - c.nbytes)) break;
  }
  return text.part(start, end);
}

// A negative count of times has no limit.
uint64_t times_in(const Value& count) {
  return count.is_absent() ? UINT64_MAX : static_cast<uint64_t>(count.as_integer());
}

List split(Heap& heap, const Marked& text, const Value& separator, uint64_t times) {
  List parts;
  const auto add = [&](size_t start, size_t end) {
    heap.charge(sizeof(Value) + sizeof(Marked));
    parts.push_back(heap.string(text.part(start, end)));
  };
  if (separator.is_absent()) {
    for (size_t at = 0, end; (at = end_of_run(text.bytes, at, true)) < text.size(); at = end) {
      add(at, end = times-- ? end_of_run(text.bytes, at, false) : text.size());
    }
    return parts;
  }
  const std::string& mark = separator.as_string().bytes;
  if (mark.empty()) unsupported("separator", "");
  size_t at = 0;
  for (size_t end; times-- && (end = find_in(heap, text.bytes, mark, at)) != kNowhere;) {
    add(at, end);
    at = end + mark.size();
  }
  add(at, text.size());
  return parts;
}

Value backwards(Heap& heap, const Value& text) {
  return text.is_absent() ? text : slice_of(heap, text, {}, {}, Value::whole(-1));
}

Marked interleaved(Heap& heap, const Marked& separator, const List& parts) {
  Marked whole;
  for (const Value& part : parts) {
    if (&part != parts.data()) heap.append(whole, separator);
    heap.append(whole, part.as_string());
  }
  return whole;
}

Marked recased(const Marked& text, std::string_view how) {
  Marked result;
  bool follows_letter = false;
  for (size_t at = 0; at < text.size();) {
    const Character each = character_at(text.bytes, at);
    const bool starts = how == "title" ? !follows_letter : how == "capitalize" && at == 0;
    const int32_t upper = utf8proc_toupper(each.code), lower = utf8proc_tolower(each.code);
    std::string letter;
    append_character(letter, starts || how == "upper" ? upper : lower);
    result.add({letter, text.trust[at] != 0});
    follows_letter = upper != lower;
    at += each.nbytes;
  }
  return result;
}

Marked formatted(Heap& heap, const Marked& text, const Arguments& given) {
  Marked result;
  size_t next = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text.bytes[at];
    const bool is_doubled = (letter == '{' || letter == '}') && text.bytes[at + 1] == letter;
    if (letter != '{' || is_doubled) {
      result.add(text, at, at + 1);
      at += is_doubled;
      continue;
    }
    const size_t end = std::min(text.bytes.find('}', at), text.size());
    const std::string field = text.bytes.substr(at + 1, end - at - 1);
    const size_t digit = field.size() == 1 ? std::string_view("0123456789").find(field) : kNowhere;
    const Value value = given.get(field.empty() ? next++ : digit, field);
    if (value.is(Kind::kUndefined)) unsupported("field of a format", field);
    heap.append(result, text_of(heap, value));
    at = end;
  }
  return result;
}

bool has_at_end(Heap& heap, std::string_view text, const Value& wanted, bool at_start) {
  const List all = wanted.is(Kind::kTuple) ? elements_of(heap, wanted) : List{wanted};
  return std::any_of(all.begin(), all.end(), [&](const Value& each) {
    const std::string& part = each.as_string().bytes;
    heap.charge(part.size());
    return part.size() <= text.size() &&
           text.substr(at_start ? 0 : text.size() - part.size(), part.size()) == part;
  });
}

}  // namespace

Value string_method(Heap& heap, const Marked& text, std::string_view name, const Arguments& given) {
  heap.charge(text.size());
  const Value first = given.get(0, "sep");
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return heap.string(stripped(heap, text, first, name != "rstrip", name != "lstrip"));
  }
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize") {
    return heap.string(recased(text, name));
  }
  if (name == "split") {
    return heap.list(split(heap, text, first, times_in(given.get(1, "maxsplit"))));
  }
  if (name == "rsplit") {
    List parts = split(heap, *backwards(heap, heap.string(text)).string, backwards(heap, first),
                       times_in(given.get(1, "maxsplit")));
    std::reverse(parts.begin(), parts.end());
    for (Value& part : parts) part = backwards(heap, part);
    return heap.list(std::move(parts));
  }
  if (name == "replace") {
    const List parts =
        split(heap, text, heap.string(first.as_string()), times_in(given.get(2, "count")));
    return heap.string(interleaved(heap, given.get(1, "new").as_string(), parts));
  }
  if (name == "join") return heap.string(interleaved(heap, text, elements_of(heap, first)));
  if (name == "format") return heap.string(formatted(heap, text, given));
  // The others have optional bounds, which are not supported.
  if (given.positional.size() == 1) {
    if (name == "startswith" || name == "endswith") {
      return Value::boolean(has_at_end(heap, text.bytes, first, name == "startswith"));
    }
    if (name == "count") return Value::count(split(heap, text, first, UINT64_MAX).size() - 1);
    if (name == "find") {
      const size_t at = find_in(heap, text.bytes, first.as_string().bytes);
      return at == kNowhere ? Value::whole(-1)
                            : Value::count(length_of(heap, heap.string(text.part(0, at))));
    }
  }
  unsupported("method", name);
}

}  // namespace vkd::language::jinja
