// The filters, tests, methods and functions that a chat template can use.
#pragma once

#include "jinja/value.h"

namespace vkd::language::jinja {

Value apply_filter(Heap& heap, std::string_view name, const Value& value, const Arguments& given);
bool passes_test(Heap& heap, std::string_view name, const Value& value, const Arguments& given);
// A method, or else an item.
Value attribute_of(Heap& heap, const Value& whole, const std::string& name);
// Undefined unless there is one of that name.
Value global_function(Heap& heap, std::string_view name);

}  // namespace vkd::language::jinja
