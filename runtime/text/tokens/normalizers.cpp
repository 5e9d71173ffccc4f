#include "tokens/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "tokens/pattern.h"
#include "unicode.h"

namespace vkd::language {
namespace {

// Gives `rewrite` the result so far, and each character's code and bytes.
template <typename Rewrite>
std::string each_character(std::string_view text, Rewrite rewrite) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const Character each = character_at(text, at);
    rewrite(result, each.code, text.substr(at, each.nbytes));
    limit_growth(result.size(), text.size());
    at += each.nbytes;
  }
  return result;
}

int class_of(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering of marks takes quadratic time, so they are sorted here.
void add_normalized(std::vector<int32_t>& codes, bool composes, std::string& result) {
  for (auto start = codes.begin(); start != codes.end();) {
    const auto end = std::find_if(start, codes.end(), [](int32_t c) { return class_of(c) == 0; });
    std::stable_sort(start, end, [](int32_t a, int32_t b) { return class_of(a) < class_of(b); });
    start = end == codes.end() ? end : end + 1;
  }
  if (composes && !codes.empty()) {
    const auto count = static_cast<utf8proc_ssize_t>(codes.size());
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    codes.resize(static_cast<size_t>(utf8proc_normalize_utf32(codes.data(), count, options)));
  }
  for (const int32_t code : codes) append_character(result, code);
  codes.clear();
}

// A character that is not `known` is newer than the tokenizer's Unicode, and stays as it is.
Normalizer normal_form(const Json& step) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_DECOMPOSE | (is_set(step, "compatible") ? UTF8PROC_COMPAT : 0));
  return [known = CharacterSet(member(step, "known")), composes = is_set(step, "composes"),
          options](std::string_view text) {
    std::vector<int32_t> run;
    std::string whole = each_character(text, [&](std::string& result, int32_t code, auto bytes) {
      if (!known.has(code)) {
        add_normalized(run, composes, result);
        result += bytes;
        return;
      }
      int32_t parts[32];  // the longest decomposition has 18
      const auto count = utf8proc_decompose_char(code, parts, 32, options, nullptr);
      run.insert(run.end(), parts, parts + std::clamp<utf8proc_ssize_t>(count, 0, 32));
    });
    add_normalized(run, composes, whole);
    return whole;
  };
}

Normalizer character_map(const Json& step) {
  std::unordered_map<int32_t, std::string> changes;
  for (const auto& [from, to] : members(member(step, "changes"))) {
    changes[character_at(from, 0).code] = string_of(to);
  }
  return [changes = std::move(changes), removed = CharacterSet(member(step, "removed")),
          spaced = CharacterSet(member(step, "spaced"))](std::string_view text) {
    return each_character(text, [&](std::string& result, int32_t code, std::string_view bytes) {
      if (const auto found = changes.find(code); found != changes.end()) {
        result += found->second;
      } else if (spaced.has(code)) {
        result += concat(" ", bytes, " ");
      } else if (!removed.has(code)) {
        result += bytes;
      }
    });
  };
}

// SentencePiece's table of replacements: the size of a double-array trie, the trie, and the strings
// that its leaves point to.
class Precompiled {
 public:
  explicit Precompiled(const std::string& bytes) {
    uint32_t nbytes = 0;
    expect(bytes.size() >= sizeof nbytes, "its tokenizer's table of characters is empty");
    std::memcpy(&nbytes, bytes.data(), sizeof nbytes);
    expect(nbytes >= 4 && nbytes <= bytes.size() - 4, "its tokenizer's table has a wrong size");
    units_.resize(nbytes / 4);
    std::memcpy(units_.data(), bytes.data() + 4, units_.size() * 4);
    strings_ = bytes.substr(4 + size_t{nbytes});
  }

  // As `tokenizers` has it: a short grapheme is replaced whole, and any other by characters.
  std::string operator()(std::string_view text) const {
    std::string result;
    int32_t state = 0;
    for (size_t start = 0, end = 0; start < text.size(); start = end) {
      Character last = character_at(text, start), next;
      for (end += last.nbytes; end < text.size(); end += (last = next).nbytes) {
        next = character_at(text, end);
        if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
      }
      const std::string_view grapheme = text.substr(start, end - start);
      if (const char* whole = grapheme.size() < 6 ? replacement(grapheme) : nullptr) {
        result += whole;
      } else {
        result += each_character(grapheme, [&](std::string& part, int32_t, std::string_view bytes) {
          const char* const found = replacement(bytes);
          part += found ? found : bytes;
        });
      }
      limit_growth(result.size(), text.size());
    }
    return result;
  }

 private:
  static uint32_t offset(uint32_t unit) { return unit >> 10 << ((unit & 1 << 9) >> 6); }
  uint32_t unit(uint32_t at) const { return at < units_.size() ? units_[at] : 1u << 31; }

  // For the shortest start of `key` that has one.
  const char* replacement(std::string_view key) const {
    uint32_t at = offset(units_[0]);
    for (const char letter : key) {
      const auto byte = static_cast<uint8_t>(letter);
      const uint32_t node = unit(at ^= byte);
      if (byte == 0 || (node & (1u << 31 | 0xFF)) != byte) break;
      at ^= offset(node);
      if (node >> 8 & 1) {
        return strings_.c_str() + std::min<size_t>(unit(at) & INT32_MAX, strings_.size());
      }
    }
    return nullptr;
  }

  std::vector<uint32_t> units_;
  std::string strings_;
};

Normalizer replacing(const Json& step) {
  return [pattern = Pattern(string_of(member(step, "pattern"))),
          content = string_of(member(step, "content"))](std::string_view text) {
    std::string result;
    for (const Stretch& each : pattern.divide(text)) {
      result += each.is_match ? content : text.substr(each.start, each.end - each.start);
      limit_growth(result.size(), text.size());
    }
    return result;
  };
}

Normalizer stripping(const Json& step) {
  return [left = CharacterSet(member(step, "left")),
          right = CharacterSet(member(step, "right"))](std::string_view text) {
    text.remove_prefix(left.skip(text, 0));
    return std::string(text.substr(0, right.skip_back(text, text.size())));
  };
}

// Each byte becomes a letter, so that a vocabulary of text can hold any.
Normalizer bytes_as_letters(const Json& step) {
  const Tokens letters = tokens_of(member(step, "letters"));
  expect(letters.size() == 256, "its tokenizer lacks letters for bytes");
  return [letters](std::string_view text) {
    std::string result;
    for (const char byte : text) append_character(result, letters[static_cast<uint8_t>(byte)]);
    return result;
  };
}

}  // namespace

void limit_growth(size_t now, size_t at_first) {
  expect(now <= 64 * at_first + 1024, "its tokenizer makes a text vast");
}

Normalizer normalizer_of(const Json& step) {
  const std::string& kind = string_of(member(step, "kind"));
  if (kind == "normal_form") return normal_form(step);
  if (kind == "map") return character_map(step);
  if (kind == "precompiled") return Precompiled(bytes_of(member(step, "table")));
  if (kind == "replace") return replacing(step);
  if (kind == "strip") return stripping(step);
  if (kind == "bytes") return bytes_as_letters(step);
  if (kind != "prepend") fail(VKD_UNSUPPORTED, "the tokenizer's step '", kind, "' is unknown");
  return [content = string_of(member(step, "content"))](std::string_view text) {
    return text.empty() ? std::string() : concat(content, text);
  };
}

}  // namespace vkd::language
