#include "unicode.h"

#include <utf8proc.h>

#include <algorithm>

namespace vkd::language {
namespace {

constexpr int32_t kReplacement = 0xFFFD;
constexpr size_t kMostTextBytes = 16 << 20;

bool continues(char byte) { return (byte & 0xC0) == 0x80; }

// 0 bytes unless the text starts with a character.
Character first_of(std::string_view text) {
  int32_t code = 0;
  const auto nbytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                       static_cast<utf8proc_ssize_t>(text.size()), &code);
  return nbytes > 0 ? Character{code, static_cast<size_t>(nbytes)} : Character{kReplacement, 0};
}

// Whether more bytes could make a character of these. The second byte's range has one of two ends.
bool is_unfinished(std::string_view start) {
  for (const char filler : {'\x80', '\xBF'}) {
    if (first_of(std::string(start).append(3, filler)).nbytes > start.size()) return true;
  }
  return false;
}

}  // namespace

Character character_at(std::string_view text, size_t at) {
  const Character found = first_of(text.substr(at));
  return {found.code, std::max<size_t>(found.nbytes, 1)};
}

Character character_before(std::string_view text, size_t end) {
  size_t start = end - 1;
  while (start > 0 && end - start < 4 && continues(text[start])) --start;
  const Character found = character_at(text, start);
  return start + found.nbytes == end ? found : Character{kReplacement, 1};
}

void append_character(std::string& text, int32_t code) {
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(code, bytes));
}

void require_text(std::string_view text, const char* subject) {
  if (text.size() > kMostTextBytes) {
    fail(VKD_INVALID_INPUT, subject, " has ", text.size(), " bytes, and the limit is ",
         kMostTextBytes);
  }
  for (size_t at = 0, nbytes; at < text.size(); at += nbytes) {
    if (!(nbytes = first_of(text.substr(at)).nbytes)) {
      fail(VKD_INVALID_INPUT, subject, " is not UTF-8, at byte ", at);
    }
  }
}

std::string bytes_of(const Json& latin1) {
  const std::string& text = string_of(latin1);
  std::string bytes;
  for (size_t at = 0; at < text.size();) {
    const Character each = character_at(text, at);
    bytes += static_cast<char>(each.code);
    at += each.nbytes;
  }
  return bytes;
}

bool CharacterSet::has(int32_t code) const {
  return (std::upper_bound(bounds_.begin(), bounds_.end(), code) - bounds_.begin()) % 2 == 1;
}

size_t CharacterSet::skip(std::string_view text, size_t at) const {
  for (Character c; at < text.size() && has((c = character_at(text, at)).code);) at += c.nbytes;
  return at;
}

size_t CharacterSet::skip_back(std::string_view text, size_t at) const {
  for (Character c; at > 0 && has((c = character_before(text, at)).code);) at -= c.nbytes;
  return at;
}

Marked Marked::part(size_t start, size_t end) const {
  Marked result;
  result.add(*this, start, end);
  return result;
}

void Marked::add(const Marked& other, size_t start, size_t end) {
  if (end <= start) return;
  bytes.append(other.bytes, start, end - start);
  trust.append(other.trust, start, end - start);
}

bool Marked::is_trusted(size_t start, size_t end) const {
  return std::string_view(trust).substr(start, end - start).find('\0') == trust.npos;
}

std::string Utf8Stream::add(std::string_view bytes, bool is_last) {
  pending_ += bytes;
  std::string whole;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    Character next = first_of(rest);
    if (next.nbytes == 0) {
      // One replacement stands for as many bytes as could have started a character.
      while (next.nbytes < rest.size() && is_unfinished(rest.substr(0, next.nbytes + 1))) {
        ++next.nbytes;
      }
      if (next.nbytes == rest.size() && !is_last) break;
    }
    append_character(whole, next.code);
    rest.remove_prefix(std::max<size_t>(next.nbytes, 1));
  }
  pending_.erase(0, pending_.size() - rest.size());
  return whole;
}

}  // namespace vkd::language
