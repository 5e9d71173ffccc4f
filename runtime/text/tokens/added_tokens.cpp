#include "tokens/added_tokens.h"

#include <algorithm>

namespace vkd::language {
namespace {

uint64_t edge_of(uint32_t node, char byte) {
  return uint64_t{node} << 8 | static_cast<uint8_t>(byte);
}

}  // namespace

AddedTokens::AddedTokens(const Json& tokenizer, bool normalized)
    : spaces_(member(tokenizer, "spaces")), letters_(member(tokenizer, "letters")) {
  for (const Json& each : items(member(tokenizer, "added"))) {
    const std::string& content = string_of(member(each, "content"));
    if (is_set(each, "normalized") != normalized || content.empty()) continue;
    uint32_t node = 0;
    for (const char byte : content) {
      const auto fresh = static_cast<uint32_t>(trie_.size() + 1);
      node = trie_.emplace(edge_of(node, byte), fresh).first->second;
    }
    entries_.emplace(
        node, Entry{token_of(member(each, "id")), content.size(), is_set(each, "special"),
                    is_set(each, "single_word"), is_set(each, "lstrip"), is_set(each, "rstrip")});
  }
}

const AddedTokens::Entry* AddedTokens::longest_at(std::string_view text, size_t at) const {
  const Entry* longest = nullptr;
  for (uint32_t node = 0; at < text.size(); ++at) {
    const auto edge = trie_.find(edge_of(node, text[at]));
    if (edge == trie_.end()) break;
    if (const auto entry = entries_.find(node = edge->second); entry != entries_.end()) {
      longest = &entry->second;
    }
  }
  return longest;
}

bool AddedTokens::has_special(std::string_view text) const {
  for (size_t at = 0; at < text.size(); ++at) {
    if (const Entry* entry = longest_at(text, at); entry && entry->is_special) return true;
  }
  return false;
}

std::vector<AddedTokens::Part> AddedTokens::divide(const Marked& marked) const {
  const std::string_view text = marked.bytes;
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t at = 0, end; at < text.size(); at = end) {
    const Entry* const entry = longest_at(text, at);
    end = at + (entry ? entry->nbytes : 1);
    if (!entry || (entry->is_special && !marked.is_trusted(at, end))) continue;
    if (entry->is_word && ((at > 0 && letters_.has(character_before(text, at).code)) ||
                           (end < text.size() && letters_.has(character_at(text, end).code)))) {
      continue;
    }
    size_t start = at;
    if (entry->strips_left && at > done) {
      start = done + spaces_.skip_back(text.substr(done), at - done);
    }
    if (start > done) parts.push_back({done, start, -1});
    // Within spaces that the last token took, the end of their run is known.
    done = entry->strips_right ? spaces_.skip(text, std::max(end, done)) : end;
    parts.push_back({start, done, entry->token});
  }
  if (done < text.size()) parts.push_back({done, text.size(), -1});
  return parts;
}

}  // namespace vkd::language
