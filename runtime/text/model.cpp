#include "model.h"

namespace vkd::language {
namespace {

constexpr int64_t kVersion = 1;

}  // namespace

Model::Model(std::string_view json, vkd_module* module)
    : module_(module), description_(parse_json(json, VKD_INVALID_PROGRAM, "the program's text")) {
  if (integer_of(member(description_, "version"), 1, INT32_MAX) > kVersion) {
    fail(VKD_INVALID_PROGRAM, "the program's text is of a newer format; update vkdelegate");
  }
  if (has("tokenizer")) tokenizer_.emplace(description_["tokenizer"]);
  description_.erase("tokenizer");
  const Vision* const vision = has("vision") ? &vision_.emplace(description_["vision"]) : nullptr;
  if (has("chat")) chat_.emplace(std::move(description_["chat"]), tokenizer(), vision);
  if (has("decoder")) decoder_.emplace(description_["decoder"], vision);
}

void Model::lacks(const char* name, const char* inability) const {
  const Json& reason = member(member(description_, "omitted"), name);
  fail(VKD_UNSUPPORTED, "the program ", inability,
       reason.is_null() ? "" : ": " + string_of(reason));
}

const Json& Model::part(const char* name, const char* inability) const {
  if (!has(name)) lacks(name, inability);
  return member(description_, name);
}

const Tokenizer& Model::tokenizer() const {
  if (!tokenizer_) lacks("tokenizer", "has no tokenizer");
  return *tokenizer_;
}

const Chat& Model::chat() const {
  if (!chat_) lacks("chat", "has no chat template");
  return *chat_;
}

const Vision& Model::vision() const {
  if (!vision_) lacks("vision", "takes no images");
  return *vision_;
}

Decoder& Model::writer() {
  if (has("speech")) lacks("decoder", "takes sound, not text");
  if (!decoder_) lacks("decoder", has("embedding") ? "only embeds text" : "cannot generate");
  return *decoder_;
}

Decoder& Model::listener() {
  if (!has("speech") || !decoder_) lacks("speech", "takes no sound");
  return *decoder_;
}

Methods Model::methods(const vkd_text_options& options) const {
  if (!module_) fail(VKD_INVALID_ARGUMENT, "a text that was made from JSON has no model to run");
  return {module_, options.should_stop, options.user};
}

vkd_text_info Model::info() const {
  vkd_text_info info{};
  info.module = module_;
  info.can_transcribe = has("speech");
  info.can_complete = decoder_ && !info.can_transcribe;
  info.can_chat = info.can_complete && chat_;
  info.can_see = info.can_chat && vision_;
  info.can_embed = has("embedding");
  if (info.can_embed)
    info.max_tokens = size_of(member(member(description_, "embedding"), "longest"));
  if (decoder_) info.max_tokens = decoder_->capacity;
  return info;
}

}  // namespace vkd::language
