// Builds JSON text. A value is its own text, so values nest and pass between processes as strings.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace vkd::json {

using Value = std::string;
using Fields = std::vector<std::pair<std::string, Value>>;

constexpr char kNull[] = "null";

Value quoted(const std::string& text);
// Null unless it is finite.
Value real(double number);
Value array(const std::vector<Value>& items);
Value object(const Fields& fields);

}  // namespace vkd::json
