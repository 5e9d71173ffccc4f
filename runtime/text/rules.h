// What a model's generation settings say about the next token.
#pragma once

#include <array>
#include <map>

#include "description.h"

namespace vkd::language {

// The tokens so far.
struct Progress {
  const Tokens& tokens;
  size_t prompt_count;
  size_t end;  // the length at which the sequence is cut off
  const Tokens& source;
};

// How a logit becomes a score. A program's methods `choose` and `sample` take it in this layout.
struct Rule {
  float score(float logit) const;
  void fix(float score) { *this = {0, score}; }
  std::array<float, 5> row() const { return {uses_logit, bias, below, above, growth}; }

  float uses_logit = 1;
  float bias = 0;
  float below = 1, above = 1;  // then the factor for a negative score, and for another
  float growth = 0;            // then a finite score gains this times its magnitude
};

class Rules {
 public:
  static constexpr size_t kClasses = 256;

  // For so many logits.
  explicit Rules(size_t count) : count_(count) {}
  Rules(size_t count, const Json& settings, const Progress& progress);

  // Those from `first` to before `end`.
  void forbid(size_t first, size_t end);
  void allow_only(const Tokens& tokens);

  void apply(float* logits) const;
  // Gives each token the number of a row of the table, which has `kClasses` rows.
  void pack(std::vector<uint8_t>& classes, std::vector<float>& table) const;

 private:
  Rule& rule_of(Token token);
  Tokens known(Tokens tokens) const;
  void weigh(const Json& settings, const Progress& progress);
  void penalize(Tokens tokens, double penalty);
  void forbid_repeats(const Tokens& tokens, const Json& size, const Tokens& so_far);
  void forbid_phrases(const Json& settings, const Progress& progress);
  void force(const Json& settings, const Progress& progress);

  size_t count_;
  bool removes_invalid_ = false;
  Rule usual_;
  std::map<Token, Rule> own_;
  std::vector<std::pair<size_t, size_t>> forbidden_;
};

}  // namespace vkd::language
