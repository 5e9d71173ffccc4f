// The parts that a program's description of its text gives it. Each may be absent.
#pragma once

#include "chat.h"
#include "decoder.h"
#include "job.h"

namespace vkd::language {

class Model {
 public:
  // Without a module, it cannot run.
  Model(std::string_view json, vkd_module* module);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // These throw if the program lacks the part, and say why it does.
  const Tokenizer& tokenizer() const;
  const Chat& chat() const;
  const Vision& vision() const;
  // For text, and not for speech.
  Decoder& writer();
  Decoder& listener();
  const Json& part(const char* name, const char* inability) const;

  const Json& settings() const { return member(description_, "settings"); }
  // What an encoder-decoder takes and starts from; null for another model.
  const Json& encoder() const { return member(description_, "encoder"); }
  // The token that stands for a part of an image, or -1.
  Token image_token() const { return vision_ ? vision_->token() : -1; }
  Methods methods(const vkd_text_options& options) const;
  vkd_text_info info() const;

 private:
  [[noreturn]] void lacks(const char* name, const char* inability) const;
  bool has(const char* name) const { return !member(description_, name).is_null(); }

  vkd_module* const module_;
  Json description_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<Vision> vision_;
  std::optional<Chat> chat_;
  std::optional<Decoder> decoder_;
};

}  // namespace vkd::language
