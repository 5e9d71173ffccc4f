#include "tokens/vocabulary.h"

#include <algorithm>
#include <queue>

#include "unicode.h"

namespace vkd::language {
namespace {

uint64_t pair_of(Token left, Token right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Vocabulary::Vocabulary(const Json& model)
    : byte_tokens_(tokens_of(member(model, "byte_tokens"))),
      prefix_(model.value("prefix", "")),
      suffix_(model.value("suffix", "")),
      unknown_(token_of(member(model, "unknown"))),
      unknown_score_(number_or(member(model, "unknown_score"), 0)),
      fuses_unknown_(is_set(model, "fuses_unknown")),
      prefers_whole_words_(is_set(model, "prefers_whole_words")) {
  const auto& pieces = items(member(model, "pieces"));
  tokens_.reserve(pieces.size());
  for (size_t token = 0; token < pieces.size(); ++token) {
    const std::string& piece = pieces_.emplace_back(string_of(pieces[token]));
    if (!piece.empty()) tokens_[piece] = static_cast<Token>(token);
    longest_piece_ = std::max(longest_piece_, piece.size());
  }
  byte_tokens_.resize(256, -1);
  const std::string& kind = string_of(member(model, "kind"));
  if (kind == "BPE") {
    encode_ = &Vocabulary::by_pairs;
    const Tokens triples = tokens_of(member(model, "merges"));
    merges_.reserve(triples.size() / 3);
    for (uint32_t at = 0; at + 2 < triples.size(); at += 3) {
      merges_[pair_of(triples[at], triples[at + 1])] = {at, triples[at + 2]};
    }
  } else if (kind == "Unigram") {
    encode_ = &Vocabulary::by_unigrams;
    for (const Json& score : items(member(model, "scores"))) scores_.push_back(score.get<double>());
    expect(scores_.size() == pieces.size(), "its tokenizer lacks scores");
  } else if (kind == "WordPiece") {
    encode_ = &Vocabulary::by_longest_pieces;
    longest_word_ = static_cast<size_t>(integer_of(member(model, "longest_word"), 0, INT32_MAX));
  } else if (kind == "WordLevel") {
    encode_ = &Vocabulary::by_whole_words;
  } else {
    fail(VKD_UNSUPPORTED, "the tokenizer's model '", kind, "' is unknown");
  }
}

Token Vocabulary::find(std::string_view piece) const {
  const auto found = tokens_.find(piece);
  return found == tokens_.end() ? -1 : found->second;
}

bool Vocabulary::add_bytes(std::string_view text, Tokens& tokens) const {
  const auto token_for = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  if (std::any_of(text.begin(), text.end(), [&](char b) { return token_for(b) < 0; })) return false;
  std::transform(text.begin(), text.end(), std::back_inserter(tokens), token_for);
  return true;
}

void Vocabulary::add_unknown(Tokens& tokens) const {
  if (unknown_ < 0) fail(VKD_INVALID_INPUT, "the text has a word for which there is no token");
  tokens.push_back(unknown_);
}

Tokens Vocabulary::letters_of(std::string_view word) const {
  Tokens letters;
  // As in `tokenizers`, an unknown letter waits behind those that are spelled in bytes.
  bool has_unknown = false;
  for (size_t at = 0, end; at < word.size(); at = end) {
    end = at + character_at(word, at).nbytes;
    std::string letter(word.substr(at, end - at));
    if (at > 0) letter.insert(0, prefix_);
    if (end == word.size()) letter += suffix_;
    const Token token = find(letter);
    if (token < 0 && (add_bytes(letter, letters) || unknown_ < 0)) continue;
    if (has_unknown && (token >= 0 || !fuses_unknown_)) letters.push_back(unknown_);
    if (!(has_unknown = token < 0)) letters.push_back(token);
  }
  if (has_unknown) letters.push_back(unknown_);
  return letters;
}

void Vocabulary::by_pairs(std::string_view word, Tokens& tokens) const {
  if (const Token whole = prefers_whole_words_ ? find(word) : -1; whole >= 0) {
    return tokens.push_back(whole);
  }
  // A list, in which a merge leaves the left symbol, and marks the right one as -1.
  Tokens symbols = letters_of(word);
  const auto count = static_cast<uint32_t>(symbols.size());
  std::vector<uint32_t> next(count), previous(count);
  const auto merge_at = [&](uint32_t at) -> const Merge* {
    if (at >= count || next[at] == count || symbols[at] < 0) return nullptr;
    const auto found = merges_.find(pair_of(symbols[at], symbols[next[at]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> waiting;
  const auto offer = [&](uint32_t at) {
    if (const Merge* merge = merge_at(at)) waiting.push(uint64_t{merge->rank} << 32 | at);
  };
  for (uint32_t at = 0; at < count; ++at) {
    previous[at] = at - 1, next[at] = at + 1;
    offer(at);
  }
  while (!waiting.empty()) {
    const auto at = static_cast<uint32_t>(waiting.top());
    const Merge* const merge = merge_at(at);
    const bool is_current = merge && merge->rank == waiting.top() >> 32;
    waiting.pop();
    if (!is_current) continue;
    symbols[at] = merge->result;
    symbols[next[at]] = -1;
    if ((next[at] = next[next[at]]) < count) previous[next[at]] = at;
    offer(previous[at]);
    offer(at);
  }
  for (uint32_t at = 0; at < count; at = next[at]) tokens.push_back(symbols[at]);
}

void Vocabulary::by_unigrams(std::string_view word, Tokens& tokens) const {
  // The likeliest way to each byte. A token of -1 is an unknown letter.
  struct Way {
    double score = 0;
    size_t from = SIZE_MAX;
    Token token = -1;
  };
  std::vector<Way> ways(word.size() + 1);
  for (size_t at = 0, second; at < word.size(); at = second) {
    const auto offer = [&](size_t end, Token token, double score) {
      score += ways[at].score;
      if (ways[end].from == SIZE_MAX || score > ways[end].score) ways[end] = {score, at, token};
    };
    second = at + character_at(word, at).nbytes;
    for (size_t end = second; end == second || end - at <= longest_piece_;) {
      if (const Token token = find(word.substr(at, end - at)); token >= 0) {
        offer(end, token, scores_[static_cast<size_t>(token)]);
      } else if (end == second) {
        offer(end, -1, unknown_score_);
      }
      if (end == word.size()) break;
      end += character_at(word, end).nbytes;
    }
  }
  std::vector<std::string_view> pieces;  // from the last to the first; unknown letters are joined
  for (size_t end = word.size(), start; end > 0; end = start) {
    start = ways[end].from;
    while (ways[end].token < 0 && start > 0 && ways[start].token < 0) start = ways[start].from;
    pieces.push_back(word.substr(start, end - start));
  }
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    if (find(*piece) >= 0 || !add_bytes(*piece, tokens)) by_whole_words(*piece, tokens);
  }
}

void Vocabulary::by_longest_pieces(std::string_view word, Tokens& tokens) const {
  size_t letters = 0;
  for (size_t at = 0; at < word.size(); at += character_at(word, at).nbytes) ++letters;
  if (letters > longest_word_) return add_unknown(tokens);
  const size_t before = tokens.size();
  for (size_t at = 0, end; at < word.size(); at = end) {
    Token token = -1;
    // A piece is whole characters, so an end within one finds nothing.
    for (end = std::min(word.size(), at + longest_piece_); end > at; --end) {
      if ((token = find(concat(at ? prefix_ : "", word.substr(at, end - at)))) >= 0) break;
    }
    if (token < 0) {
      tokens.resize(before);
      return add_unknown(tokens);
    }
    tokens.push_back(token);
  }
}

void Vocabulary::by_whole_words(std::string_view word, Tokens& tokens) const {
  const Token token = find(word);
  token < 0 ? add_unknown(tokens) : tokens.push_back(token);
}

}  // namespace vkd::language
