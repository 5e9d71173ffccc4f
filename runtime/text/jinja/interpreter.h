// Renders a chat template. Jinja has parsed it at export, so a node comes as a list of its class's
// name and its fields.
#pragma once

#include <map>

#include "jinja/value.h"

namespace vkd::language::jinja {

using Variables = std::map<std::string, Value, std::less<>>;

Marked render(Heap& heap, const Json& statements, Variables variables);

}  // namespace vkd::language::jinja
