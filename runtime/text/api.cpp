// The text library's C API: argument checks, and the memory of what it hands out.
#include "api/arguments.h"
#include "api/guarded.h"
#include "embedding.h"
#include "speech.h"
#include "writing.h"

struct vkd_text {
  vkd_text(std::string_view json, vkd_module* module) : model(json, module) {}

  std::unique_ptr<vkd_module, void (*)(vkd_module*)> owned{nullptr, vkd_destroy};
  vkd::language::Model model;
  vkd::language::Conversation conversation;
  std::unique_ptr<vkd::language::Job> job;
  // What the last call handed out.
  vkd::language::Piece piece;
  vkd::language::Tokens tokens;
  std::string string;
  std::vector<float> values;
};

namespace vkd::language {
namespace {

// The description is read where it is used, and a part of the wrong type throws there.
template <typename Work>
vkd_status checked(Work work) noexcept {
  return guarded([&] {
    try {
      work();
    } catch (const Json::exception& error) {
      fail(VKD_INVALID_PROGRAM, "the program's text is damaged: ", reason_of(error));
    }
  });
}

template <typename Work>
vkd_status with(vkd_text* text, Work work) noexcept {
  return checked([&] { work(given(text, "text")); });
}

// What has changed the conversation ends the answer that was being added to it.
template <typename Change>
vkd_status changing(vkd_text* text, Change change) noexcept {
  return with(text, [&](vkd_text& self) {
    change(self.conversation);
    self.job.reset();
  });
}

template <typename Start>
vkd_status starting(vkd_text* text, const vkd_text_options* options, Start start) noexcept {
  return with(text, [&](vkd_text& self) {
    self.job.reset();
    self.job = start(self, options ? read_struct(options, "options") : default_options(self.model));
  });
}

std::string_view view_of(const char* bytes, size_t nbytes, const char* name) {
  return nbytes ? std::string_view(&given(bytes, name), nbytes) : "";
}

Tokens copy_of(const int32_t* tokens, size_t count, const char* name) {
  return count ? Tokens(&given(tokens, name), tokens + count) : Tokens();
}

void hand_out(const std::string& string, const char** bytes, size_t* nbytes) {
  given(bytes, "the place for the text") = string.c_str();
  if (nbytes) *nbytes = string.size();
}

void hand_out(const Tokens& all, const int32_t** tokens, size_t* count) {
  given(tokens, "tokens") = all.data();
  given(count, "count") = all.size();
}

vkd_text* text_of(vkd_module* module) {
  const void* json = nullptr;
  size_t nbytes = 0;
  require_ok(vkd_get_attachment(module, "text", &json, &nbytes));
  if (!json) {
    fail(VKD_UNSUPPORTED,
         "the program has no tokenizer; export it with `vkdelegate export MODEL`, ",
         "or with vkdelegate.integrations.transformers.export");
  }
  return new vkd_text({static_cast<const char*>(json), nbytes}, module);
}

}  // namespace
}  // namespace vkd::language

using namespace vkd;
using namespace vkd::language;

const char* vkd_text_last_error(void) { return last_error; }

vkd_status vkd_text_load_file(const char* path, const vkd_load_options* options, vkd_text** text) {
  return checked([&] {
    given(text, "text") = nullptr;
    vkd_module* module = nullptr;
    require_ok(vkd_load_file(path, options, &module));
    decltype(vkd_text::owned) owned(module, vkd_destroy);
    (*text = text_of(module))->owned = std::move(owned);
  });
}

vkd_status vkd_text_create(vkd_module* module, vkd_text** text) {
  return checked([&] {
    given(text, "text") = nullptr;
    *text = text_of(module);
  });
}

vkd_status vkd_text_create_from_json(const char* json, size_t nbytes, vkd_text** text) {
  return checked([&] {
    given(text, "text") = nullptr;
    *text = new vkd_text(view_of(json, nbytes, "json"), nullptr);
  });
}

void vkd_text_destroy(vkd_text* text) { delete text; }

vkd_status vkd_text_get_info(vkd_text* text, vkd_text_info* info) {
  return with(text, [&](vkd_text& self) {
    vkd_text_info ours = self.model.info();
    ours.message_count = self.conversation.messages().size();
    write_struct(ours, info, "info");
  });
}

vkd_status vkd_text_tokenize(vkd_text* text, const char* utf8, size_t nbytes, uint32_t flags,
                             const int32_t** tokens, size_t* count) {
  return with(text, [&](vkd_text& self) {
    const std::string_view bytes = view_of(utf8, nbytes, "utf8");
    require_text(bytes, "the text");
    const Tokenizer& tokenizer = self.model.tokenizer();
    self.tokens = tokenizer.encode({bytes, (flags & VKD_TEXT_PARSE_SPECIAL) != 0});
    if (flags & VKD_TEXT_ADD_SPECIAL) self.tokens = tokenizer.framed(self.tokens);
    hand_out(self.tokens, tokens, count);
  });
}

vkd_status vkd_text_detokenize(vkd_text* text, const int32_t* tokens, size_t count,
                               const char** utf8, size_t* nbytes) {
  return with(text, [&](vkd_text& self) {
    hand_out(self.string = self.model.tokenizer().decode(copy_of(tokens, count, "tokens")), utf8,
             nbytes);
  });
}

vkd_status vkd_text_default_options(vkd_text* text, vkd_text_options* options) {
  return with(
      text, [&](vkd_text& self) { write_struct(default_options(self.model), options, "options"); });
}

vkd_status vkd_text_complete(vkd_text* text, const char* prompt, size_t nbytes,
                             const vkd_text_options* options) {
  return starting(text, options, [&](vkd_text& self, const vkd_text_options& chosen) {
    return complete(self.model, view_of(prompt, nbytes, "prompt"), chosen);
  });
}

vkd_status vkd_text_reply(vkd_text* text, const vkd_text_options* options) {
  return starting(text, options, [&](vkd_text& self, const vkd_text_options& chosen) {
    return reply(self.model, self.conversation, chosen);
  });
}

vkd_status vkd_text_transcribe(vkd_text* text, const float* samples, size_t frames,
                               uint32_t channels, uint32_t rate, const vkd_text_options* options) {
  return starting(text, options, [&](vkd_text& self, const vkd_text_options& chosen) {
    if (frames) given(samples, "samples");
    return transcribe(self.model, {samples, frames, channels, rate}, chosen);
  });
}

vkd_status vkd_text_next(vkd_text* text, vkd_text_piece* piece) {
  return with(text, [&](vkd_text& self) {
    shared_size(piece, "piece");
    if (!self.job) fail(VKD_INVALID_ARGUMENT, "no generation is under way; start one");
    std::unique_ptr<Job> job = std::move(self.job);
    const Piece& next = self.piece = job->next();
    if (next.finish == VKD_TEXT_UNFINISHED) self.job = std::move(job);
    write_struct<vkd_text_piece>(
        {0, next.text.c_str(), next.text.size(), next.finish, next.token, next.read_tokens,
         next.dropped_messages, next.start, next.end, next.language.c_str()},
        piece, "piece");
  });
}

vkd_status vkd_text_add_message(vkd_text* text, const char* role, const char* content,
                                size_t nbytes) {
  return changing(text, [&](Conversation& conversation) {
    conversation.add(&given(role, "role"), view_of(content, nbytes, "content"));
  });
}

vkd_status vkd_text_add_image(vkd_text* text, const uint8_t* pixels, uint32_t width,
                              uint32_t height) {
  return changing(text, [&](Conversation& conversation) {
    text->model.vision();
    conversation.add_image(&given(pixels, "pixels"), {width, height});
  });
}

vkd_status vkd_text_get_message(vkd_text* text, size_t index, const char** role,
                                const char** content, size_t* nbytes) {
  return with(text, [&](vkd_text& self) {
    const std::vector<Message>& all = self.conversation.messages();
    if (index >= all.size()) {
      fail(VKD_INVALID_ARGUMENT, "there is no message ", index, "; there are ", all.size());
    }
    hand_out(all[index].role, role, nullptr);
    hand_out(all[index].content, content, nbytes);
  });
}

vkd_status vkd_text_cut(vkd_text* text, size_t count) {
  return changing(text, [&](Conversation& conversation) { conversation.cut(count); });
}

vkd_status vkd_text_set_variables(vkd_text* text, const char* json) {
  return changing(
      text, [&](Conversation& conversation) { conversation.set_variables(&given(json, "json")); });
}

vkd_status vkd_text_chat_tokens(vkd_text* text, const int32_t** tokens, size_t* count) {
  return with(text, [&](vkd_text& self) {
    const size_t all = self.conversation.messages().size();
    hand_out(self.tokens = self.model.chat().prompt(self.conversation, all, 0).tokens, tokens,
             count);
  });
}

vkd_status vkd_text_save(vkd_text* text, const char** json, size_t* nbytes) {
  return with(text, [&](vkd_text& self) {
    hand_out(self.string = self.conversation.saved(), json, nbytes);
  });
}

vkd_status vkd_text_restore(vkd_text* text, const char* json, size_t nbytes) {
  return changing(text, [&](Conversation& conversation) {
    conversation = Conversation(view_of(json, nbytes, "json"));
  });
}

vkd_status vkd_text_embed(vkd_text* text, const char* utf8, size_t nbytes,
                          vkd_text_embedding* embedding) {
  return with(text, [&](vkd_text& self) {
    const size_t dropped = embed(self.model, view_of(utf8, nbytes, "utf8"), self.values);
    write_struct<vkd_text_embedding>({0, self.values.data(), self.values.size(), dropped},
                                     embedding, "embedding");
  });
}

vkd_status vkd_text_apply_settings(vkd_text* text, const vkd_text_sequence* sequence, float* logits,
                                   size_t count) {
  return with(text, [&](vkd_text& self) {
    const vkd_text_sequence so_far = read_struct(sequence, "sequence");
    if (so_far.prompt_count > so_far.count) {
      fail(VKD_INVALID_ARGUMENT, "the sequence has fewer tokens than its prompt");
    }
    const size_t end = so_far.prompt_count + std::min(so_far.max_new_tokens, SIZE_MAX / 2);
    Rules(count, self.model.settings(),
          {copy_of(so_far.tokens, so_far.count, "tokens"), so_far.prompt_count, end,
           copy_of(so_far.source, so_far.source_count, "source")})
        .apply(&given(logits, "logits"));
  });
}
