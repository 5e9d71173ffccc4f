// Turns one word into tokens, by byte-pair encoding, a unigram model or WordPiece.
#pragma once

#include <deque>
#include <unordered_map>

#include "description.h"

namespace vkd::language {

class Vocabulary {
 public:
  explicit Vocabulary(const Json& model);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  void encode(std::string_view word, Tokens& tokens) const { (this->*encode_)(word, tokens); }

 private:
  struct Merge {
    uint32_t rank;
    Token result;
  };

  // -1 if there is none.
  Token find(std::string_view piece) const;
  // False, with nothing added, unless each byte has a token.
  bool add_bytes(std::string_view text, Tokens& tokens) const;
  void add_unknown(Tokens& tokens) const;
  Tokens letters_of(std::string_view word) const;

  void by_pairs(std::string_view word, Tokens& tokens) const;
  void by_unigrams(std::string_view word, Tokens& tokens) const;
  void by_longest_pieces(std::string_view word, Tokens& tokens) const;
  void by_whole_words(std::string_view word, Tokens& tokens) const;

  void (Vocabulary::*encode_)(std::string_view, Tokens&) const = nullptr;
  std::deque<std::string> pieces_;
  std::unordered_map<std::string_view, Token> tokens_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::vector<double> scores_;
  Tokens byte_tokens_;
  std::string prefix_, suffix_;  // of a piece that goes on with a word, and of one that ends it
  Token unknown_;
  double unknown_score_;
  size_t longest_piece_ = 0, longest_word_ = 0;
  bool fuses_unknown_, prefers_whole_words_;
};

}  // namespace vkd::language
