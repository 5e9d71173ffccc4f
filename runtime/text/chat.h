// Turns a conversation into the prompt for its next answer.
#pragma once

#include <optional>

#include "conversation.h"
#include "tokens/tokenizer.h"

namespace vkd::language {

class Chat {
 public:
  // `vision` may be null.
  Chat(Json description, const Tokenizer& tokenizer, const Vision* vision);

  // For the first `count` messages, less the oldest `dropped` of those after the preamble.
  Sequence prompt(const Conversation& conversation, size_t count, size_t dropped) const;
  // Drops the oldest turns, if the prompt leaves less than `reserve` of `room`. It then frees
  // twice that, since each change at the start means that all must be read again. The last turn
  // always stays, so the prompt may still be too long.
  Sequence fitted(Conversation& conversation, size_t count, size_t room, size_t reserve) const;
  // The tokens that end a turn, beside those that end any text.
  Tokens ends() const { return tokens_of(member(description_, "ends")); }

 private:
  Marked rendered(const std::vector<const Message*>& messages, const std::string& variables) const;

  Json description_;
  const Tokenizer& tokenizer_;
  const Vision* vision_;
};

}  // namespace vkd::language
