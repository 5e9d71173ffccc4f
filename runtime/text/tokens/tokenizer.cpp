#include "tokens/tokenizer.h"

namespace vkd::language {

Tokenizer::Tokenizer(const Json& description)
    : raw_added_(description, false),
      normalized_added_(description, true),
      vocabulary_(member(description, "model")),
      before_(tokens_of(member(description, "before"))),
      after_(tokens_of(member(description, "after"))),
      drops_first_space_(is_set(description, "drops_first_space")) {
  for (const Json& step : items(member(description, "normalizers"))) {
    normalizers_.push_back(normalizer_of(step));
  }
  for (const Json& step : items(member(description, "splitters"))) {
    splitters_.push_back(splitter_of(step));
  }
  for (const Json& each : items(member(description, "spellings"))) {
    spellings_.push_back(bytes_of(each));
  }
  for (const Json& each : items(member(description, "first_spellings"))) {
    first_spellings_[token_of(each.at(0))] = bytes_of(each.at(1));
  }
}

std::string Tokenizer::normalized(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& step : normalizers_) {
    result = step(result);
    limit_growth(result.size(), text.size());
  }
  return result;
}

// Where normalizing changes the bytes, their marks are lost. All are then trusted, unless the
// user's own bytes would spell a special token.
Marked Tokenizer::normalized(const Marked& text) const {
  const std::string bytes = normalized(text.bytes);
  if (bytes == text.bytes) return text;
  bool is_trusted = text.trust.find('\1') != text.trust.npos;
  for (size_t start = 0, end = 0; is_trusted && end < text.size();) {
    start = std::min(text.trust.find('\0', end), text.size());
    end = std::min(text.trust.find('\1', start), text.size());
    is_trusted = !normalized_added_.has_special(normalized(text.part(start, end).bytes));
  }
  return {bytes, is_trusted};
}

void Tokenizer::encode_plain(Word whole, Tokens& tokens) const {
  const size_t nbytes = whole.text.size();
  std::vector<Word> words, next;
  words.push_back(std::move(whole));
  for (const Splitter& step : splitters_) {
    for (Word& word : words) step(std::move(word), next);
    words.swap(next);
    next.clear();
    size_t total = 0;
    for (const Word& word : words) total += word.text.size();
    limit_growth(total, nbytes);
  }
  for (const Word& word : words) vocabulary_.encode(word.text, tokens);
}

Tokens Tokenizer::encode(const Marked& text) const {
  Tokens tokens;
  for (const auto& outer : raw_added_.divide(text)) {
    if (outer.token >= 0) {
      tokens.push_back(outer.token);
      continue;
    }
    const Marked part = normalized(text.part(outer.start, outer.end));
    for (const auto& [start, end, token] : normalized_added_.divide(part)) {
      if (token >= 0) {
        tokens.push_back(token);
      } else {
        encode_plain({part.bytes.substr(start, end - start), outer.start + start == 0}, tokens);
      }
    }
  }
  return tokens;
}

Tokens Tokenizer::framed(const Tokens& tokens) const {
  Tokens whole = before_;
  whole.insert(whole.end(), tokens.begin(), tokens.end());
  whole.insert(whole.end(), after_.begin(), after_.end());
  return whole;
}

bool Tokenizer::is_silent(Token token) const { return spelling(token, false).empty(); }

std::string_view Tokenizer::spelling(Token token, bool is_first) const {
  if (static_cast<size_t>(token) >= spellings_.size()) return {};
  std::string_view bytes = spellings_[static_cast<size_t>(token)];
  if (!is_first) return bytes;
  if (const auto own = first_spellings_.find(token); own != first_spellings_.end()) {
    return own->second;
  }
  return bytes.substr(drops_first_space_ && starts_with(bytes, " "));
}

std::string Tokenizer::decode(const Tokens& tokens, bool starts_text) const {
  Speller speller(*this, starts_text);
  std::string text;
  for (const Token token : tokens) text += speller.add(token, false);
  return text + speller.add(-1, true);
}

std::string Speller::add(Token token, bool is_last) {
  const std::string_view bytes = tokenizer_.spelling(token, is_first_);
  is_first_ = is_first_ && tokenizer_.is_silent(token);
  return stream_.add(bytes, is_last);
}

}  // namespace vkd::language
