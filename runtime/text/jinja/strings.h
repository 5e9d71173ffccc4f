// The methods of Python's strings. Each byte of a result keeps its mark.
#pragma once

#include "jinja/value.h"

namespace vkd::language::jinja {

Value string_method(Heap& heap, const Marked& text, std::string_view name, const Arguments& given);

}  // namespace vkd::language::jinja
