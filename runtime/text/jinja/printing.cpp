#include "jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <optional>

#include "jinja/operators.h"

namespace vkd::language::jinja {
namespace {

std::string in_hex(char letter, int digits, int32_t code) {
  char text[16];
  std::snprintf(text, sizeof text, "\\%c%0*x", letter, digits, static_cast<unsigned>(code));
  return text;
}

bool is_printable(int32_t code) {
  const char group = utf8proc_category_string(code)[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

// Python's `repr`, or JSON.
struct Printer {
  void put(std::string_view text) { heap.append(out, {text, true}); }

  // Nothing if the character stands for itself.
  std::string escape(int32_t code, char quote) const {
    const std::string_view plain = is_json ? "\n\r\t\b\f" : "\n\r\t";
    if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
    if (const size_t at = code < ' ' ? plain.find(static_cast<char>(code)) : plain.npos;
        at != plain.npos) {
      return {'\\', "nrtbf"[at]};
    }
    if (is_json ? code >= ' ' && (code < 0x7F || !is_ascii) : is_printable(code)) return {};
    if (code > 0xFFFF && is_json) {
      return in_hex('u', 4, 0xD7C0 + (code >> 10)) + in_hex('u', 4, 0xDC00 + (code & 0x3FF));
    }
    if (code > 0xFFFF) return in_hex('U', 8, code);
    return code > 0xFF || is_json ? in_hex('u', 4, code) : in_hex('x', 2, code);
  }

  void quote(const Marked& text) {
    const auto has = [&](char letter) { return text.bytes.find(letter) != std::string::npos; };
    const char mark = is_json || (has('\'') && !has('"')) ? '"' : '\'';
    put({&mark, 1});
    for (size_t at = 0, end; at < text.size(); at = end) {
      const Character each = character_at(text.bytes, at);
      end = at + each.nbytes;
      const std::string escaped = escape(each.code, mark);
      heap.append(out, escaped.empty() ? text.part(at, end) : Marked(escaped, text.trust[at]));
    }
    put({&mark, 1});
  }

  void break_line(size_t depth) {
    if (!indent) return;
    put("\n");
    for (size_t level = 0; level < depth; ++level) heap.append(out, *indent);
  }

  void print_items(const Value& value, size_t depth) {
    const bool has_keys = value.is(Kind::kDict), is_tuple = value.is(Kind::kTuple) && !is_json;
    const List keys = elements_of(heap, value);
    std::vector<size_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    if (has_keys && sorts) {
      std::stable_sort(order.begin(), order.end(),
                       [&](size_t a, size_t b) { return is_less(heap, keys[a], keys[b]); });
    }
    put(has_keys ? "{" : is_tuple ? "(" : "[");
    for (const size_t at : order) {
      if (at != order[0]) heap.append(out, comma);
      break_line(depth + 1);
      const bool needs_quotes = has_keys && is_json && !keys[at].is(Kind::kString);
      if (needs_quotes) put("\"");
      print(keys[at], depth + 1);
      if (needs_quotes) put("\"");
      if (!has_keys) continue;
      heap.append(out, colon);
      print((*value.items)[2 * at + 1], depth + 1);
    }
    if (!keys.empty()) break_line(depth);
    put(has_keys ? "}" : !is_tuple ? "]" : keys.size() == 1 ? ",)" : ")");
  }

  void print(const Value& value, size_t depth) {
    const Heap::Level level(heap);
    if (value.is(Kind::kString)) return quote(*value.string);
    if (value.is_sequence() || value.is(Kind::kDict)) return print_items(value, depth);
    if (value.is(Kind::kNone)) return put(is_json ? "null" : "None");
    if (value.is(Kind::kInteger)) return put(std::to_string(value.integer));
    if (value.is(Kind::kFloat) && std::isfinite(value.real)) return put(Json(value.real).dump());
    if (!value.is(Kind::kBool)) misuse("it prints a value that has no text");
    put(is_json ? (value.integer ? "true" : "false") : (value.integer ? "True" : "False"));
  }

  Heap& heap;
  bool is_json = false, is_ascii = false, sorts = false;
  std::optional<Marked> indent{};
  Marked comma{", ", true}, colon{": ", true}, out{};
};

}  // namespace

Marked text_of(Heap& heap, const Value& value) {
  if (value.is(Kind::kUndefined)) return {};
  if (value.is(Kind::kString)) return heap.charge(value.string->size()), *value.string;
  Printer printer{heap};
  printer.print(value, 0);
  return printer.out;
}

Marked json_of(Heap& heap, const Value& value, const Arguments& options) {
  Printer printer{heap, true, options.get(0, "ensure_ascii").is_true(),
                  options.get(3, "sort_keys").is_true()};
  if (Value indent = options.get(1, "indent"); !indent.is_absent()) {
    if (indent.is_whole()) indent = calculate(heap, "Mul", heap.literal(" "), indent);
    printer.indent = indent.as_string();
    printer.comma = {",", true};
  }
  if (const Value separators = options.get(2, "separators"); !separators.is_absent()) {
    printer.comma = item_of(heap, separators, Value::whole(0)).as_string();
    printer.colon = item_of(heap, separators, Value::whole(1)).as_string();
  }
  printer.print(value, 0);
  return printer.out;
}

}  // namespace vkd::language::jinja
