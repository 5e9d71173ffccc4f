// Keeps a program's cache in step with a sequence, and gets the token that follows it.
#pragma once

#include "methods.h"
#include "rules.h"
#include "vision.h"

namespace vkd::language {

// The layout is that of the input `numbers` of the methods `choose` and `sample`.
struct Sampling {
  float temperature = 0;  // 0 takes the likeliest token
  float top_k = 0, top_p = 1, min_p = 0;
  float uniform = 0;     // a random number below 1
  float timestamps = 0;  // 1 takes a timestamp if all of them together beat each other token
};

class Decoder {
 public:
  struct Step {
    Token token;
    size_t read;  // how many tokens the cache took for it
  };

  // `vision` may be null.
  Decoder(const Json& description, const Vision* vision);

  // For the start of a generation, before which the module may have been reset.
  void doubt() { is_sure_ = false; }
  // Runs the encoder, which empties the cache.
  void encode(const Methods& methods, const vkd_tensor& source);
  Step next(const Methods& methods, const Sequence& sequence, const Rules& rules,
            const Sampling& sampling);

  const size_t capacity, logit_count;

 private:
  // Leaves in the cache only what the sequence starts with, and not its last token.
  void cut_back(const Methods& methods, const Sequence& sequence);
  void show(const Methods& methods, const std::vector<Tile>& tiles);
  Token feed(const Methods& methods, const Tokens& tokens, const Sampling& sampling);

  const size_t chunk_;
  const Tokens thresholds_;  // the lengths past which the rotary scaling changes
  const Vision* const vision_;
  Sequence cached_;
  bool is_sure_ = false;
  std::vector<uint8_t> classes_;
  std::vector<float> table_;
};

}  // namespace vkd::language
