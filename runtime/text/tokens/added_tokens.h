// The tokens that are found in text before it is cut into words, such as the special ones.
#pragma once

#include <map>

#include "unicode.h"

namespace vkd::language {

class AddedTokens {
 public:
  // A token, or with -1 the text between two.
  struct Part {
    size_t start, end;
    Token token;
  };

  // Those of the tokenizer that are looked for in normalized text, or the others.
  AddedTokens(const Json& tokenizer, bool normalized);

  std::vector<Part> divide(const Marked& text) const;
  // Whether any special token is spelled in it.
  bool has_special(std::string_view text) const;

 private:
  struct Entry {
    Token token;
    size_t nbytes;
    bool is_special, is_word, strips_left, strips_right;
  };

  const Entry* longest_at(std::string_view text, size_t at) const;

  CharacterSet spaces_, letters_;
  std::map<uint64_t, uint32_t> trie_;  // from a node and a byte to a node; the root is 0
  std::map<uint32_t, Entry> entries_;
};

}  // namespace vkd::language
