// From text to tokens and back, as the `tokenizers` library does it.
#pragma once

#include "tokens/added_tokens.h"
#include "tokens/normalizers.h"
#include "tokens/splitters.h"
#include "tokens/vocabulary.h"

namespace vkd::language {

class Tokenizer {
 public:
  explicit Tokenizer(const Json& description);

  Tokens encode(const Marked& text) const;
  // Between the tokens that the tokenizer puts around a text, of which there are `frame_size`.
  Tokens framed(const Tokens& tokens) const;
  size_t frame_size() const { return before_.size() + after_.size(); }

  // Whether it has no text, as a special token and a number beyond the vocabulary have none.
  bool is_silent(Token token) const;
  // The bytes of a token. The first one of a text may lack a space that it has elsewhere.
  std::string_view spelling(Token token, bool is_first) const;
  std::string decode(const Tokens& tokens, bool starts_text = true) const;

 private:
  std::string normalized(std::string_view text) const;
  Marked normalized(const Marked& text) const;
  void encode_plain(Word whole, Tokens& tokens) const;

  AddedTokens raw_added_, normalized_added_;
  std::vector<Normalizer> normalizers_;
  std::vector<Splitter> splitters_;
  Vocabulary vocabulary_;
  Tokens before_, after_;
  std::vector<std::string> spellings_;
  std::map<Token, std::string> first_spellings_;  // those that `drops_first_space_` does not give
  bool drops_first_space_;
};

// Spells tokens one by one, in whole characters.
class Speller {
 public:
  Speller(const Tokenizer& tokenizer, bool starts_text)
      : tokenizer_(tokenizer), is_first_(starts_text) {}

  std::string add(Token token, bool is_last);

 private:
  const Tokenizer& tokenizer_;
  bool is_first_;
  Utf8Stream stream_;
};

}  // namespace vkd::language
