#include "tokens/splitters.h"

#include <algorithm>

#include "tokens/normalizers.h"
#include "tokens/pattern.h"
#include "unicode.h"

namespace vkd::language {
namespace {

enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior behavior_of(const std::string& name) {
  static constexpr const char* kNames[] = {"Removed", "Isolated", "MergedWithPrevious",
                                           "MergedWithNext", "Contiguous"};
  const auto found = std::find(std::begin(kNames), std::end(kNames), name);
  expect(found != std::end(kNames), "its tokenizer splits in an unknown way");
  return static_cast<Behavior>(found - kNames);
}

bool joins(Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left_matches && right_matches;
    case Behavior::kMergedWithNext:
      return left_matches && !right_matches;
    case Behavior::kContiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

Splitter splitting(const Json& step) {
  return [pattern = Pattern(string_of(member(step, "pattern"))), inverts = is_set(step, "invert"),
          behavior = behavior_of(string_of(member(step, "behavior")))](const Word& word,
                                                                       std::vector<Word>& words) {
    bool last_matched = false;
    for (const Stretch& each : pattern.divide(word.text)) {
      const bool matches = each.is_match != inverts;
      std::string text = word.text.substr(each.start, each.end - each.start);
      if (each.start > 0 && joins(behavior, last_matched, matches)) {
        words.back().text += text;
      } else if (!matches || behavior != Behavior::kRemoved) {
        words.push_back({std::move(text), word.is_first && each.start == 0});
      }
      last_matched = matches;
    }
  };
}

Splitter prefixing(const Json& step) {
  return [content = string_of(member(step, "content")), only_first = is_set(step, "only_first")](
             Word word, std::vector<Word>& words) {
    if ((word.is_first || !only_first) && !starts_with(word.text, content)) {
      word.text.insert(0, content);
    }
    words.push_back(std::move(word));
  };
}

}  // namespace

Splitter splitter_of(const Json& step) {
  const std::string& kind = string_of(member(step, "kind"));
  if (kind == "split") return splitting(step);
  if (kind == "prefix") return prefixing(step);
  return [rewrite = normalizer_of(step)](const Word& word, std::vector<Word>& words) {
    std::string text = rewrite(word.text);
    if (!text.empty()) words.push_back({std::move(text), word.is_first});
  };
}

}  // namespace vkd::language
