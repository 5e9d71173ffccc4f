#include "rules.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace vkd::language {
namespace {

float narrowed(double value) {
  return std::abs(value) > FLT_MAX ? (value < 0 ? -INFINITY : INFINITY) : static_cast<float>(value);
}

float finite(float value) { return std::isnan(value) ? 0 : std::clamp(value, -FLT_MAX, FLT_MAX); }

// Whether only the last of the `count` tokens of a phrase is yet to come.
bool is_next(Tokens::const_iterator phrase, size_t count, const Tokens& so_far) {
  const auto before = static_cast<ptrdiff_t>(count) - 1;
  return count > 0 && count - 1 <= so_far.size() &&
         std::equal(phrase, phrase + before, so_far.end() - before);
}

}  // namespace

float Rule::score(float logit) const {
  float result = (uses_logit != 0 ? logit : 0) + bias;
  result *= result < 0 ? below : above;
  return growth != 0 && std::isfinite(result) ? result + std::abs(result) * growth : result;
}

// In the order in which `transformers` applies them.
Rules::Rules(size_t count, const Json& settings, const Progress& progress) : count_(count) {
  const size_t length = progress.tokens.size(), start = progress.prompt_count;
  weigh(settings, progress);
  forbid_phrases(settings, progress);
  force(settings, progress);
  if (const Json& decay = member(settings, "exponential_decay_length_penalty"); !decay.is_null()) {
    const double steps = static_cast<double>(length - start) - decay.at(0).get<double>();
    const double growth = std::pow(decay.at(1).get<double>(), std::max(steps, 0.0)) - 1;
    for (const Token token : known(tokens_of(member(settings, "eos_token_id")))) {
      rule_of(token).growth = narrowed(growth);
    }
  }
  const auto suppress = [&](const char* name) {
    for (const Token token : known(tokens_of(member(settings, name)))) {
      forbid(static_cast<size_t>(token), static_cast<size_t>(token) + 1);
    }
  };
  suppress("suppress_tokens");
  const bool forces_first = start <= 1 && !member(settings, "forced_bos_token_id").is_null();
  if (length == start + forces_first) suppress("begin_suppress_tokens");
}

Rule& Rules::rule_of(Token token) {
  if (static_cast<size_t>(token) >= count_) {
    fail(VKD_INVALID_INPUT, "the generation settings name a token that is not among the model's ",
         count_);
  }
  return own_.try_emplace(token, usual_).first->second;
}

Tokens Rules::known(Tokens tokens) const {
  const auto is_unknown = [&](Token token) { return static_cast<size_t>(token) >= count_; };
  tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_unknown), tokens.end());
  return tokens;
}

void Rules::weigh(const Json& settings, const Progress& progress) {
  for (const Json& pair : items(member(settings, "sequence_bias"))) {
    const Tokens phrase = tokens_of(pair.at(0));
    if (is_next(phrase.begin(), phrase.size(), progress.tokens)) {
      rule_of(phrase.back()).bias += narrowed(pair.at(1).get<double>());
    }
  }
  const auto penalty = [&](const char* name) {
    const double value = number_or(member(settings, name), 1);
    return value == 0 ? 1 : value;
  };
  penalize(progress.source, 1 / penalty("encoder_repetition_penalty"));
  penalize(progress.tokens, penalty("repetition_penalty"));
}

void Rules::penalize(Tokens tokens, double penalty) {
  if (penalty == 1) return;
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  for (const Token token : known(tokens)) {
    Rule& rule = rule_of(token);
    rule.below *= narrowed(penalty);
    rule.above *= narrowed(1 / penalty);
  }
}

void Rules::forbid_repeats(const Tokens& tokens, const Json& size, const Tokens& so_far) {
  const size_t count = size.is_null() ? 0 : size_of(size, 0);
  for (size_t at = 0; count > 0 && at + count <= tokens.size(); ++at) {
    const Token last = tokens[at + count - 1];
    if (static_cast<size_t>(last) < count_ &&
        is_next(tokens.begin() + static_cast<ptrdiff_t>(at), count, so_far)) {
      rule_of(last).fix(-INFINITY);
    }
  }
}

void Rules::forbid_phrases(const Json& settings, const Progress& progress) {
  const Tokens ends = known(tokens_of(member(settings, "eos_token_id"))), &so_far = progress.tokens;
  for (const Json& each : items(member(settings, "bad_words_ids"))) {
    const Tokens phrase = tokens_of(each);
    const bool is_end = phrase.size() == 1 && std::count(ends.begin(), ends.end(), phrase[0]);
    if (!is_end && is_next(phrase.begin(), phrase.size(), so_far)) {
      rule_of(phrase.back()).fix(-INFINITY);
    }
  }
  forbid_repeats(so_far, member(settings, "no_repeat_ngram_size"), so_far);
  forbid_repeats(progress.source, member(settings, "encoder_no_repeat_ngram_size"), so_far);
  const Json& fresh = member(settings, "min_new_tokens");
  const double least = fresh.is_null()
                           ? number_or(member(settings, "min_length"), 0)
                           : static_cast<double>(progress.prompt_count) + fresh.get<double>();
  if (static_cast<double>(so_far.size()) < least) {
    for (const Token token : ends) rule_of(token).fix(-INFINITY);
  }
}

void Rules::force(const Json& settings, const Progress& progress) {
  const auto force_at = [&](size_t length, const char* name) {
    const Tokens forced = tokens_of(member(settings, name));
    if (progress.tokens.size() != length || forced.empty()) return;
    allow_only({});
    for (const Token token : forced) rule_of(token).fix(0);
  };
  force_at(1, "forced_bos_token_id");
  force_at(progress.end - 1, "forced_eos_token_id");
  if ((removes_invalid_ = is_set(settings, "remove_invalid_values"))) {
    usual_.bias = finite(usual_.bias);
    for (auto& each : own_) each.second.bias = finite(each.second.bias);
  }
}

void Rules::forbid(size_t first, size_t end) {
  if (first < std::min(end, count_)) forbidden_.emplace_back(first, std::min(end, count_));
}

void Rules::allow_only(const Tokens& tokens) {
  own_.clear();
  usual_.fix(-INFINITY);
  for (const Token token : tokens) rule_of(token) = {};
}

void Rules::apply(float* logits) const {
  auto next = own_.begin();
  for (size_t at = 0; at < count_; ++at) {
    const bool has_own = next != own_.end() && static_cast<size_t>(next->first) == at;
    const Rule& rule = has_own ? next++->second : usual_;
    logits[at] = rule.score(removes_invalid_ ? finite(logits[at]) : logits[at]);
  }
  for (const auto& [first, end] : forbidden_) std::fill(logits + first, logits + end, -INFINITY);
}

void Rules::pack(std::vector<uint8_t>& classes, std::vector<float>& table) const {
  std::map<std::array<float, 5>, uint8_t> numbers;
  table.clear();
  const auto number_of = [&](const Rule& rule) {
    const auto [entry, is_new] = numbers.emplace(rule.row(), static_cast<uint8_t>(numbers.size()));
    if (is_new) table.insert(table.end(), entry->first.begin(), entry->first.end());
    if (numbers.size() > kClasses) {
      fail(VKD_UNSUPPORTED, "the generation settings treat tokens in over ", kClasses, " ways");
    }
    return entry->second;
  };
  classes.assign(count_, number_of(usual_));
  for (const auto& [token, rule] : own_) classes[static_cast<size_t>(token)] = number_of(rule);
  const uint8_t never = number_of({0, -INFINITY});
  for (const auto& [first, end] : forbidden_)
    std::fill(&classes[first], classes.data() + end, never);
  table.resize(kClasses * usual_.row().size());
}

}  // namespace vkd::language
