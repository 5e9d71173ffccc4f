// The native methods of NativeText.java.
#include <vkdelegate_text.h>

#include <vector>

#include "bridge.h"

using namespace vkd::jni;

namespace {

// Calls a function of the text library, and throws its failure.
template <typename Function, typename... Arguments>
void call(JNIEnv* env, Function function, jlong text, Arguments... arguments) {
  check(env, function(pointer_of<vkd_text>(text), arguments...), vkd_text_last_error);
}

// The model's settings, with what a TextOptions changes.
class Options {
 public:
  Options(JNIEnv* env, jlong text, jobject given) : env_(env), given_(given) {
    call(env, vkd_text_default_options, text, &chosen);
    read_long("maxNewTokens", chosen.max_new_tokens);
    read_long("topK", chosen.top_k);
    read_long("seed", chosen.seed);
    read_double("temperature", chosen.temperature);
    read_double("topP", chosen.top_p);
    read_double("minP", chosen.min_p);
    read_double("repetitionPenalty", chosen.repetition_penalty);
    chosen.parse_special = flag_in(env, given, "parseSpecial");
    chosen.translate = flag_in(env, given, "translate");
    chosen.timestamps = flag_in(env, given, "timestamps");
    if (const jobject language = object_in(env, given, "language", "[B")) {
      chosen.language = (language_ = from_java(env, language)).c_str();
    }
    const auto stops = static_cast<jobjectArray>(object_in(env, given, "stops", "[[B"));
    for (jsize index = 0; index < env->GetArrayLength(stops); ++index) {
      const Frame frame(env);
      stops_.push_back(from_java(env, env->GetObjectArrayElement(stops, index)));
    }
    for (const std::string& stop : stops_) pointers_.push_back(stop.c_str());
    chosen.stops = pointers_.data();
    chosen.stop_count = pointers_.size();
    chosen.should_stop = Stopper::ask;
  }
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;

  vkd_text_options chosen = sized<vkd_text_options>();

 private:
  template <typename Count>
  void read_long(const char* name, Count& value) {
    const Frame frame(env_);
    if (const jobject boxed = object_in(env_, given_, name, "Ljava/lang/Long;")) {
      const jmethodID unbox = method_of(env_, boxed, "longValue", "()J");
      value = static_cast<Count>(checked(env_, env_->CallLongMethod(boxed, unbox)));
    }
  }

  void read_double(const char* name, double& value) {
    const Frame frame(env_);
    if (const jobject boxed = object_in(env_, given_, name, "Ljava/lang/Double;")) {
      const jmethodID unbox = method_of(env_, boxed, "doubleValue", "()D");
      value = checked(env_, env_->CallDoubleMethod(boxed, unbox));
    }
  }

  JNIEnv* env_;
  jobject given_;
  std::string language_;
  std::vector<std::string> stops_;
  std::vector<const char*> pointers_;
};

template <typename Function, typename... Arguments>
jbyteArray string_from(JNIEnv* env, Function function, jlong text, Arguments... arguments) {
  const char* bytes = nullptr;
  size_t nbytes = 0;
  call(env, function, text, arguments..., &bytes, &nbytes);
  return to_java(env, {bytes, nbytes});
}

template <typename Function, typename... Arguments>
jintArray tokens_from(JNIEnv* env, Function function, jlong text, Arguments... arguments) {
  const int32_t* tokens = nullptr;
  size_t count = 0;
  call(env, function, text, arguments..., &tokens, &count);
  const jsize length = length_of(env, count);
  const jintArray array = checked(env, env->NewIntArray(length));
  if (length) env->SetIntArrayRegion(array, 0, length, reinterpret_cast<const jint*>(tokens));
  return array;
}

vkd_text_info info_of(JNIEnv* env, jlong text) {
  auto info = sized<vkd_text_info>();
  call(env, vkd_text_get_info, text, &info);
  return info;
}

}  // namespace

VKD_JNI(jlong, NativeText, create)(JNIEnv* env, jclass, jlong module) {
  return guarded(env, [&] {
    vkd_text* text = nullptr;
    check(env, vkd_text_create(pointer_of<vkd_module>(module), &text), vkd_text_last_error);
    return handle_of(text);
  });
}

VKD_JNI(void, NativeText, destroy)(JNIEnv*, jclass, jlong text) {
  vkd_text_destroy(pointer_of<vkd_text>(text));
}

VKD_JNI(jint, NativeText, abilities)(JNIEnv* env, jclass, jlong text) {
  return guarded(env, [&] {
    const vkd_text_info info = info_of(env, text);
    return (info.can_complete ? 1 : 0) | (info.can_chat ? 2 : 0) | (info.can_see ? 4 : 0) |
           (info.can_transcribe ? 8 : 0) | (info.can_embed ? 16 : 0);
  });
}

VKD_JNI(jint, NativeText, maxTokens)(JNIEnv* env, jclass, jlong text) {
  return guarded(env, [&] { return length_of(env, info_of(env, text).max_tokens); });
}

VKD_JNI(jint, NativeText, messageCount)(JNIEnv* env, jclass, jlong text) {
  return guarded(env, [&] { return length_of(env, info_of(env, text).message_count); });
}

VKD_JNI(jintArray, NativeText, tokenize)
(JNIEnv* env, jclass, jlong text, jbyteArray utf8, jboolean add_special, jboolean parse_special) {
  return guarded(env, [&] {
    const std::string bytes = from_java(env, utf8);
    uint32_t flags = 0;
    if (add_special) flags |= VKD_TEXT_ADD_SPECIAL;
    if (parse_special) flags |= VKD_TEXT_PARSE_SPECIAL;
    return tokens_from(env, vkd_text_tokenize, text, bytes.data(), bytes.size(), flags);
  });
}

VKD_JNI(jbyteArray, NativeText, detokenize)(JNIEnv* env, jclass, jlong text, jintArray array) {
  return guarded(env, [&] {
    const jsize length = env->GetArrayLength(array);
    std::vector<int32_t> tokens(static_cast<size_t>(length));
    if (length) env->GetIntArrayRegion(array, 0, length, reinterpret_cast<jint*>(tokens.data()));
    return string_from(env, vkd_text_detokenize, text, tokens.data(), tokens.size());
  });
}

VKD_JNI(void, NativeText, complete)
(JNIEnv* env, jclass, jlong text, jbyteArray prompt, jobject given) {
  guarded(env, [&] {
    const Options options(env, text, given);
    const std::string bytes = from_java(env, prompt);
    call(env, vkd_text_complete, text, bytes.data(), bytes.size(), &options.chosen);
  });
}

VKD_JNI(void, NativeText, reply)(JNIEnv* env, jclass, jlong text, jobject given) {
  guarded(env, [&] {
    const Options options(env, text, given);
    call(env, vkd_text_reply, text, &options.chosen);
  });
}

VKD_JNI(void, NativeText, transcribe)
(JNIEnv* env, jclass, jlong text, jfloatArray array, jint rate, jint channels, jobject given) {
  guarded(env, [&] {
    const Options options(env, text, given);
    const jsize length = env->GetArrayLength(array);
    std::vector<float> samples(static_cast<size_t>(length));
    if (length) env->GetFloatArrayRegion(array, 0, length, samples.data());
    call(env, vkd_text_transcribe, text, samples.data(), static_cast<size_t>(length / channels),
         static_cast<uint32_t>(channels), static_cast<uint32_t>(rate), &options.chosen);
  });
}

VKD_JNI(jobject, NativeText, next)(JNIEnv* env, jclass, jlong text, jobject should_stop) {
  return guarded(env, [&] {
    const Stopper stopper(env, should_stop);
    auto piece = sized<vkd_text_piece>();
    call(env, vkd_text_next, text, &piece);
    return construct(env, "dev/vkdelegate/Piece", "([BIIIIDD[B)V",
                     to_java(env, {piece.text, piece.nbytes}), jint{piece.finish},
                     jint{piece.token}, static_cast<jint>(piece.read_tokens),
                     static_cast<jint>(piece.dropped_messages), piece.start, piece.end,
                     to_java(env, piece.language));
  });
}

VKD_JNI(void, NativeText, addMessage)
(JNIEnv* env, jclass, jlong text, jbyteArray role, jbyteArray content) {
  guarded(env, [&] {
    const std::string bytes = from_java(env, content);
    call(env, vkd_text_add_message, text, from_java(env, role).c_str(), bytes.data(), bytes.size());
  });
}

VKD_JNI(void, NativeText, addImage)
(JNIEnv* env, jclass, jlong text, jbyteArray pixels, jint width, jint height) {
  guarded(env, [&] {
    const std::string bytes = from_java(env, pixels);
    call(env, vkd_text_add_image, text, reinterpret_cast<const uint8_t*>(bytes.data()),
         static_cast<uint32_t>(width), static_cast<uint32_t>(height));
  });
}

VKD_JNI(jobject, NativeText, message)(JNIEnv* env, jclass, jlong text, jint index) {
  return guarded(env, [&] {
    const char* role = nullptr;
    const jbyteArray content =
        string_from(env, vkd_text_get_message, text, static_cast<size_t>(index), &role);
    return construct(env, "dev/vkdelegate/Message", "([B[B)V", to_java(env, role), content);
  });
}

VKD_JNI(void, NativeText, cut)(JNIEnv* env, jclass, jlong text, jint count) {
  guarded(env, [&] { call(env, vkd_text_cut, text, static_cast<size_t>(count)); });
}

VKD_JNI(void, NativeText, setVariables)(JNIEnv* env, jclass, jlong text, jbyteArray json) {
  guarded(env, [&] { call(env, vkd_text_set_variables, text, from_java(env, json).c_str()); });
}

VKD_JNI(jintArray, NativeText, chatTokens)(JNIEnv* env, jclass, jlong text) {
  return guarded(env, [&] { return tokens_from(env, vkd_text_chat_tokens, text); });
}

VKD_JNI(jbyteArray, NativeText, save)(JNIEnv* env, jclass, jlong text) {
  return guarded(env, [&] { return string_from(env, vkd_text_save, text); });
}

VKD_JNI(void, NativeText, restore)(JNIEnv* env, jclass, jlong text, jbyteArray json) {
  guarded(env, [&] {
    const std::string bytes = from_java(env, json);
    call(env, vkd_text_restore, text, bytes.data(), bytes.size());
  });
}

VKD_JNI(jfloatArray, NativeText, embed)(JNIEnv* env, jclass, jlong text, jbyteArray utf8) {
  return guarded(env, [&] {
    const std::string bytes = from_java(env, utf8);
    auto embedding = sized<vkd_text_embedding>();
    call(env, vkd_text_embed, text, bytes.data(), bytes.size(), &embedding);
    const jsize length = length_of(env, embedding.count);
    const jfloatArray array = checked(env, env->NewFloatArray(length));
    env->SetFloatArrayRegion(array, 0, length, embedding.values);
    if (embedding.dropped_tokens) {
      const std::string warning = "the text is too long, so its last " +
                                  std::to_string(embedding.dropped_tokens) + " tokens are left out";
      log_in_java(nullptr, VKD_LOG_WARNING, warning.c_str());
    }
    return array;
  });
}
