/* vkdelegate's text library: generates, chats, transcribes and embeds with a program that was
 * exported from a transformers model.
 *
 * The rules of vkdelegate.h for errors and structs hold here too, and vkd_text_last_error() has the
 * reason for a failure. Text is UTF-8. A vkd_text serves one thread at a time, and nothing else may
 * run its module meanwhile. What a function hands out lasts until the next call on that vkd_text,
 * and text that is handed out ends in a null character, which its count of bytes leaves out.
 */
#ifndef VKDELEGATE_TEXT_H
#define VKDELEGATE_TEXT_H

#include "vkdelegate.h"

#if defined(_WIN32) && defined(VKD_TEXT_BUILDING)
#define VKD_TEXT_API __declspec(dllexport)
#else
#define VKD_TEXT_API VKD_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vkd_text vkd_text;

/* One line on the calling thread's latest failure in this library. */
VKD_TEXT_API const char* vkd_text_last_error(void);

/* Loads a program as vkd_load_file does. The vkd_text owns the module. */
VKD_TEXT_API vkd_status vkd_text_load_file(const char* path, const vkd_load_options* options,
                                           vkd_text** text);
/* For a module that is loaded already, and that must outlive the vkd_text. */
VKD_TEXT_API vkd_status vkd_text_create(vkd_module* module, vkd_text** text);
/* From the JSON that a program has as its attachment "text", with no device. The result can
 * tokenize, keep a conversation and apply settings, but not run the model. */
VKD_TEXT_API vkd_status vkd_text_create_from_json(const char* json, size_t nbytes, vkd_text** text);
/* NULL is ignored. */
VKD_TEXT_API void vkd_text_destroy(vkd_text* text);

typedef struct vkd_text_info {
  size_t struct_size;
  vkd_module* module;
  int32_t can_complete, can_chat, can_see, can_transcribe, can_embed;
  size_t max_tokens;    /* in the cache, or in a text to embed */
  size_t message_count; /* in the conversation */
} vkd_text_info;

VKD_TEXT_API vkd_status vkd_text_get_info(vkd_text* text, vkd_text_info* info);

/* ---- Tokens ---- */

typedef enum vkd_text_flag {
  VKD_TEXT_ADD_SPECIAL = 1,  /* puts the tokenizer's own tokens around the text, such as a BOS */
  VKD_TEXT_PARSE_SPECIAL = 2 /* text that spells a special token is that token; not for users' */
} vkd_text_flag;

VKD_TEXT_API vkd_status vkd_text_tokenize(vkd_text* text, const char* utf8, size_t nbytes,
                                          uint32_t flags, const int32_t** tokens, size_t* count);
/* Special tokens are left out, and bytes that are no character become U+FFFD. */
VKD_TEXT_API vkd_status vkd_text_detokenize(vkd_text* text, const int32_t* tokens, size_t count,
                                            const char** utf8, size_t* nbytes);

/* ---- Generating: start with vkd_text_complete, vkd_text_reply or vkd_text_transcribe, and then
 * call vkd_text_next until a piece has a `finish`. To cancel, stop calling it. ---- */

/* Get these from vkd_text_default_options, and change what you like. */
typedef struct vkd_text_options {
  size_t struct_size;
  size_t max_new_tokens; /* 0: until the model stops, or its cache is full */
  double temperature;    /* 0 takes the likeliest token */
  size_t top_k;          /* 0: all */
  double top_p;
  double min_p;
  double repetition_penalty;
  uint64_t seed; /* by default from the system */
  /* The text ends before the first of these. The model's own stop strings count too. */
  const char* const* stops;
  size_t stop_count;
  int32_t parse_special; /* unless 0, as VKD_TEXT_PARSE_SPECIAL for vkd_text_complete's prompt */
  /* For speech: a code such as "de", or NULL to detect it; whether to translate into English; and
   * whether even a short sound comes in segments with their own times. */
  const char* language;
  int32_t translate;
  int32_t timestamps;
  /* If set, it is asked about every 50 ms while vkd_text_next runs the model. Anything but 0 ends
   * that call, and the generation, with VKD_CANCELLED. */
  int (*should_stop)(void* user);
  void* user;
} vkd_text_options;

typedef enum vkd_text_finish {
  VKD_TEXT_UNFINISHED = 0,
  VKD_TEXT_ENDED = 1, /* by the model, or by the end of the sound */
  VKD_TEXT_STOP_STRING = 2,
  VKD_TEXT_MAX_TOKENS = 3,
  VKD_TEXT_CACHE_FULL = 4
} vkd_text_finish;

typedef struct vkd_text_piece {
  size_t struct_size;
  const char* text; /* whole characters, and perhaps none */
  size_t nbytes;
  int32_t finish;          /* a vkd_text_finish */
  int32_t token;           /* the one that was generated; -1 for speech */
  size_t read_tokens;      /* those that this call put into the cache */
  size_t dropped_messages; /* the oldest of the conversation, for which the cache has no room */
  double start, end;       /* of a segment of speech, in seconds */
  const char* language;    /* of speech; else "" */
} vkd_text_piece;

/* The model's generation settings. */
VKD_TEXT_API vkd_status vkd_text_default_options(vkd_text* text, vkd_text_options* options);
/* Continues a prompt, or for an encoder-decoder answers it. `options` may be NULL. The cache keeps
 * what this prompt starts with in common with the last sequence. */
VKD_TEXT_API vkd_status vkd_text_complete(vkd_text* text, const char* prompt, size_t nbytes,
                                          const vkd_text_options* options);
/* Answers the conversation. The answer becomes its last message, and grows with each piece. */
VKD_TEXT_API vkd_status vkd_text_reply(vkd_text* text, const vkd_text_options* options);
/* `frames` times `channels` interleaved samples from -1 to 1, at `rate` per second. They are
 * copied. Each piece is a segment. Of the options, those for speech and should_stop count. */
VKD_TEXT_API vkd_status vkd_text_transcribe(vkd_text* text, const float* samples, size_t frames,
                                            uint32_t channels, uint32_t rate,
                                            const vkd_text_options* options);
/* Runs the model for one token or segment. The first call also reads the prompt. */
VKD_TEXT_API vkd_status vkd_text_next(vkd_text* text, vkd_text_piece* piece);

/* ---- The conversation. A change to it ends a generation that is under way. ---- */

/* `role` is "system", "user", "assistant", or another word that the model's template knows. */
VKD_TEXT_API vkd_status vkd_text_add_message(vkd_text* text, const char* role, const char* content,
                                             size_t nbytes);
/* Shows an image with the last message: rows from the top, of a byte each for red, green and blue.
 */
VKD_TEXT_API vkd_status vkd_text_add_image(vkd_text* text, const uint8_t* pixels, uint32_t width,
                                           uint32_t height);
VKD_TEXT_API vkd_status vkd_text_get_message(vkd_text* text, size_t index, const char** role,
                                             const char** content, size_t* nbytes);
/* Keeps the first `count` messages. */
VKD_TEXT_API vkd_status vkd_text_cut(vkd_text* text, size_t count);
/* A JSON object of variables for the chat template, such as {"enable_thinking": false}. */
VKD_TEXT_API vkd_status vkd_text_set_variables(vkd_text* text, const char* json);
/* The prompt for an answer to the whole conversation. */
VKD_TEXT_API vkd_status vkd_text_chat_tokens(vkd_text* text, const int32_t** tokens, size_t* count);
/* The conversation as JSON, which any model and device can restore. */
VKD_TEXT_API vkd_status vkd_text_save(vkd_text* text, const char** json, size_t* nbytes);
/* After a failure, the conversation is as it was. */
VKD_TEXT_API vkd_status vkd_text_restore(vkd_text* text, const char* json, size_t nbytes);

/* ---- Embedding ---- */

typedef struct vkd_text_embedding {
  size_t struct_size;
  const float* values;
  size_t count;
  size_t dropped_tokens; /* from the end of a text that is longer than the model takes */
} vkd_text_embedding;

VKD_TEXT_API vkd_status vkd_text_embed(vkd_text* text, const char* utf8, size_t nbytes,
                                       vkd_text_embedding* embedding);

/* ---- For an application that runs the method `forward` and picks tokens itself ---- */

typedef struct vkd_text_sequence {
  size_t struct_size;
  const int32_t* tokens; /* the prompt, and what has been generated since */
  size_t count;
  size_t prompt_count;
  size_t max_new_tokens;
  const int32_t* source; /* what the encoder has read, if there is one */
  size_t source_count;
} vkd_text_sequence;

/* Forces, forbids and penalizes tokens in `logits`, as the model's generation settings say. */
VKD_TEXT_API vkd_status vkd_text_apply_settings(vkd_text* text, const vkd_text_sequence* sequence,
                                                float* logits, size_t count);

#ifdef __cplusplus
}
#endif

#endif /* VKDELEGATE_TEXT_H */
