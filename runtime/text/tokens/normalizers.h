// The steps of a tokenizer that rewrite text.
#pragma once

#include "description.h"

namespace vkd::language {

using Normalizer = std::function<std::string(std::string_view)>;

Normalizer normalizer_of(const Json& step);

// Throws if steps have made a text far longer than any tokenizer's would.
void limit_growth(size_t now, size_t at_first);

}  // namespace vkd::language
