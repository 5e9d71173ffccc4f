// Values as text.
#pragma once

#include "jinja/value.h"

namespace vkd::language::jinja {

// As Python's `str`, but nothing for what is undefined.
Marked text_of(Heap& heap, const Value& value);
// The filter `tojson` of `transformers`, which is Python's `json.dumps`.
Marked json_of(Heap& heap, const Value& value, const Arguments& options);

}  // namespace vkd::language::jinja
