// The messages of a chat.
#pragma once

#include "vision.h"

namespace vkd::language {

struct Message {
  std::string role, content;
  Images images;
};

class Conversation {
 public:
  Conversation() = default;
  // From what `saved` gave.
  explicit Conversation(std::string_view json);

  void add(std::string_view role, std::string_view content);
  void add_image(const uint8_t* pixels, Size size);
  void extend_last(std::string_view text) { messages_.back().content += text; }
  void cut(size_t count);
  void set_variables(std::string_view json);
  std::string saved() const;

  const std::vector<Message>& messages() const { return messages_; }
  const std::string& variables() const { return variables_; }
  // How many system messages it starts with. Those are never dropped.
  size_t preamble() const;

  // How many of the messages after the preamble the model no longer sees.
  size_t dropped = 0;

 private:
  std::vector<Message> messages_;
  std::string variables_ = "{}";
};

}  // namespace vkd::language
