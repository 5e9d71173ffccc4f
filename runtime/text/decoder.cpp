#include "decoder.h"

#include <algorithm>

namespace vkd::language {
namespace {

template <typename Element>
size_t common_count(const std::vector<Element>& a, const std::vector<Element>& b) {
  return static_cast<size_t>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first -
                             a.begin());
}

}  // namespace

Decoder::Decoder(const Json& description, const Vision* vision)
    : capacity(size_of(member(description, "capacity"))),
      logit_count(size_of(member(description, "logits"))),
      chunk_(size_of(member(description, "chunk"))),
      thresholds_(tokens_of(member(description, "thresholds"))),
      vision_(vision) {}

void Decoder::encode(const Methods& methods, const vkd_tensor& source) {
  cached_ = {};
  methods.run("encode", {source});
  is_sure_ = true;
}

void Decoder::cut_back(const Methods& methods, const Sequence& sequence) {
  const size_t length = sequence.tokens.size(), tiles = common_count(cached_.tiles, sequence.tiles);
  size_t kept = std::min(common_count(cached_.tokens, sequence.tokens), length - 1);
  if (tiles < cached_.tiles.size()) kept = std::min(kept, cached_.tiles[tiles].position);
  if (tiles < sequence.tiles.size()) kept = std::min(kept, sequence.tiles[tiles].position);
  if (!is_sure_ || kept < cached_.tokens.size()) {
    const auto wanted = static_cast<int64_t>(kept);
    const int64_t left = methods.number("rewind", {tensor_of(VKD_INT64, &wanted, {})});
    expect(0 <= left && left <= wanted, "its cache cannot be cut back");
    kept = static_cast<size_t>(left);
  }
  // The features of tiles are state too, and an empty cache may come from a reset.
  cached_.tiles.resize(kept ? tiles : 0);
  if (std::any_of(thresholds_.begin(), thresholds_.end(), [&](Token end) {
        return kept <= static_cast<size_t>(end) && static_cast<size_t>(end) < length;
      })) {
    const auto count = static_cast<int64_t>(length - kept);
    std::vector<int64_t> stale;
    methods.run("plan", {tensor_of(VKD_INT64, &count, {})}, stale);
    if (!stale.empty()) kept = 0;
  }
  cached_.tokens.resize(kept);
}

void Decoder::show(const Methods& methods, const std::vector<Tile>& tiles) {
  std::vector<Image> parts;
  for (size_t at = cached_.tiles.size(); at < tiles.size(); ++at) {
    const Tile& tile = tiles[at];
    if (parts.empty() || tile.index == 0) parts = vision_->cut(*tile.image);
    const auto& [size, pixels] = parts[tile.index];
    const auto position = static_cast<int64_t>(tile.position);
    methods.run("see", {tensor_of(VKD_UINT8, pixels.data(), {size.height, size.width, 3}),
                        tensor_of(VKD_INT64, &position, {})});
    cached_.tiles.push_back(tile);
  }
}

// Each chunk picks a token, though only the last one's counts. That costs little beside a chunk,
// and leaves the logits on the device.
Token Decoder::feed(const Methods& methods, const Tokens& tokens, const Sampling& sampling) {
  int64_t chosen = -1;
  for (size_t at = cached_.tokens.size(); at < tokens.size(); at = cached_.tokens.size()) {
    const size_t count = std::min(chunk_, tokens.size() - at);
    const Token* const first = &tokens[at];
    const std::vector<int64_t> ids(first, first + count);
    const bool draws = sampling.temperature > 0 && at + count == tokens.size();
    chosen = methods.number(
        draws ? "sample" : "choose",
        {tensor_of(VKD_INT64, ids.data(), {1, count}),
         tensor_of(VKD_UINT8, classes_.data(), {classes_.size()}),
         tensor_of(VKD_FLOAT32, table_.data(), {Rules::kClasses, table_.size() / Rules::kClasses}),
         tensor_of(VKD_FLOAT32, &sampling, {sizeof sampling / sizeof(float)})});
    cached_.tokens.insert(cached_.tokens.end(), first, first + count);
  }
  if (static_cast<uint64_t>(chosen) >= logit_count) {
    fail(VKD_INVALID_INPUT, "no token can follow, since the model's scores are not finite or its ",
         "generation settings forbid them all");
  }
  return static_cast<Token>(chosen);
}

Decoder::Step Decoder::next(const Methods& methods, const Sequence& sequence, const Rules& rules,
                            const Sampling& sampling) {
  rules.pack(classes_, table_);
  try {
    cut_back(methods, sequence);
    is_sure_ = true;
    show(methods, sequence.tiles);
    const size_t read = sequence.tokens.size() - cached_.tokens.size();
    return {feed(methods, sequence.tokens, sampling), read};
  } catch (...) {
    // A run that ends early may have written part of the state.
    cached_ = {};
    doubt();
    throw;
  }
}

}  // namespace vkd::language
