// The steps of a tokenizer that cut text into words.
#pragma once

#include "description.h"

namespace vkd::language {

struct Word {
  std::string text;
  bool is_first;  // whether nothing came before it in the whole text
};

// Appends what a word becomes.
using Splitter = std::function<void(Word, std::vector<Word>&)>;

// A normalizer's step may be one too, and then rewrites each word.
Splitter splitter_of(const Json& step);

}  // namespace vkd::language
