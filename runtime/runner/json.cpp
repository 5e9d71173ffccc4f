#include "json.h"

#include <cmath>
#include <cstdio>

namespace vkd::json {
namespace {

// On one line if that is short, and else with a line for each item.
Value enclose(char open, const std::vector<Value>& items, char close) {
  constexpr size_t kShort = 120;
  std::string line, lines;
  for (const Value& item : items) {
    line += (line.empty() ? "" : ", ") + item;
    lines += lines.empty() ? "\n  " : ",\n  ";
    for (const char c : item) lines += c == '\n' ? "\n  " : std::string(1, c);
  }
  return open + (line.size() <= kShort ? line : lines + '\n') + close;
}

}  // namespace

Value quoted(const std::string& text) {
  Value value = "\"";
  for (const char c : text) {
    char escape[8];
    std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(c));
    const bool is_plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\';
    value += is_plain ? std::string(1, c) : escape;
  }
  return value + '"';
}

Value real(double number) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.6g", number);
  return std::isfinite(number) ? digits : kNull;
}

Value array(const std::vector<Value>& items) { return enclose('[', items, ']'); }

Value object(const Fields& fields) {
  std::vector<Value> items;
  for (const auto& [name, value] : fields) items.push_back(quoted(name) + ": " + value);
  return enclose('{', items, '}');
}

}  // namespace vkd::json
