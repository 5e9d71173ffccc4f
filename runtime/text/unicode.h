// UTF-8, sets of characters, and text that knows which of its bytes a user wrote.
#pragma once

#include "description.h"

namespace vkd::language {

struct Character {
  int32_t code;
  size_t nbytes;
};

// A byte that starts no character counts as U+FFFD.
Character character_at(std::string_view text, size_t at);
Character character_before(std::string_view text, size_t end);
void append_character(std::string& text, int32_t code);
// Throws VKD_INVALID_INPUT unless the text is UTF-8, and within the limit for one text.
void require_text(std::string_view text, const char* subject);
// JSON cannot hold bytes, so each is written as the character of its number.
std::string bytes_of(const Json& latin1);

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

class CharacterSet {
 public:
  // Ascending codes, at each of which the set begins or ends.
  explicit CharacterSet(const Json& bounds) : bounds_(tokens_of(bounds)) {}

  bool has(int32_t code) const;
  // Where a run of its characters that starts at `at` ends, and where one that ends there starts.
  size_t skip(std::string_view text, size_t at) const;
  size_t skip_back(std::string_view text, size_t at) const;

 private:
  std::vector<int32_t> bounds_;
};

// Only trusted bytes can spell a special token.
struct Marked {
  Marked() = default;
  Marked(std::string_view text, bool is_trusted) : bytes(text), trust(text.size(), is_trusted) {}

  size_t size() const { return bytes.size(); }
  Marked part(size_t start, size_t end) const;
  void add(const Marked& other, size_t start = 0, size_t end = SIZE_MAX);
  bool is_trusted(size_t start, size_t end) const;

  std::string bytes;
  std::string trust;  // 0 or 1 for each byte
};

// Turns the bytes of tokens into whole characters as they come.
class Utf8Stream {
 public:
  // Keeps the start of a character for the next call, unless `is_last`.
  std::string add(std::string_view bytes, bool is_last);

 private:
  std::string pending_;
};

}  // namespace vkd::language
