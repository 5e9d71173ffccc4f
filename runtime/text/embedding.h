// Embeds a text with a sentence-transformers model.
#pragma once

#include "model.h"

namespace vkd::language {

// Gives how many tokens at the end did not fit.
size_t embed(const Model& model, std::string_view text, std::vector<float>& values);

}  // namespace vkd::language
