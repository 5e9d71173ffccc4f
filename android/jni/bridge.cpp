#include "bridge.h"

namespace vkd::jni {
namespace {

// Set when the library is loaded. A thread that Java did not start cannot find an app's classes.
JavaVM* machine;
jclass native_class;
jmethodID log_method, fail_method;

thread_local const Stopper* current_stopper;

// Calls a static method (int, byte[]) of Native, and leaves what it throws pending.
void tell(JNIEnv* env, jmethodID method, jint code, const char* message) noexcept {
  const auto length = static_cast<jsize>(std::char_traits<char>::length(message));
  const jbyteArray bytes = env->NewByteArray(length);
  if (!bytes) return;
  env->SetByteArrayRegion(bytes, 0, length, reinterpret_cast<const jbyte*>(message));
  env->CallStaticVoidMethod(native_class, method, code, bytes);
  env->DeleteLocalRef(bytes);
}

}  // namespace

void check(JNIEnv* env) {
  if (env->ExceptionCheck()) throw Pending();
}

void check(JNIEnv* env, vkd_status status, const char* (*last_error)()) {
  if (status != VKD_OK) throw_in_java(env, status, last_error());
  check(env);
}

void throw_in_java(JNIEnv* env, vkd_status status, const char* message) noexcept {
  if (!env->ExceptionCheck()) tell(env, fail_method, status, message);
}

jsize length_of(JNIEnv* env, size_t count) {
  if (count <= INT32_MAX) return static_cast<jsize>(count);
  throw_in_java(env, VKD_OUT_OF_MEMORY, "the result is too long for a Java array");
  throw Pending();
}

std::string from_java(JNIEnv* env, jobject array) {
  if (!array) return {};
  const auto source = static_cast<jbyteArray>(array);
  const jsize length = env->GetArrayLength(source);
  std::string bytes(static_cast<size_t>(length), '\0');
  env->GetByteArrayRegion(source, 0, length, reinterpret_cast<jbyte*>(bytes.data()));
  return bytes;
}

jbyteArray to_java(JNIEnv* env, std::string_view bytes) {
  const jsize length = length_of(env, bytes.size());
  const jbyteArray array = checked(env, env->NewByteArray(length));
  env->SetByteArrayRegion(array, 0, length, reinterpret_cast<const jbyte*>(bytes.data()));
  return array;
}

jlongArray to_java(JNIEnv* env, const int64_t* values, size_t count) {
  const jsize length = length_of(env, count);
  const jlongArray array = checked(env, env->NewLongArray(length));
  env->SetLongArrayRegion(array, 0, length, reinterpret_cast<const jlong*>(values));
  return array;
}

jfieldID field_of(JNIEnv* env, jobject object, const char* name, const char* type) {
  const Frame frame(env);
  return checked(env, env->GetFieldID(env->GetObjectClass(object), name, type));
}

jmethodID method_of(JNIEnv* env, jobject object, const char* name, const char* signature) {
  const Frame frame(env);
  return checked(env, env->GetMethodID(env->GetObjectClass(object), name, signature));
}

Stopper::Stopper(JNIEnv* env, jobject supplier)
    : env_(env),
      supplier_(supplier),
      method_(method_of(env, supplier, "getAsBoolean", "()Z")),
      outer_(current_stopper) {
  current_stopper = this;
}

Stopper::~Stopper() { current_stopper = outer_; }

int Stopper::ask(void*) {
  const Stopper* const self = current_stopper;
  if (!self) return 0;
  JNIEnv* const env = self->env_;
  if (env->ExceptionCheck()) return 1;
  const bool stops = env->CallBooleanMethod(self->supplier_, self->method_);
  return env->ExceptionCheck() || stops;
}

void log_in_java(void*, vkd_log_level level, const char* message) {
  JNIEnv* env = nullptr;
  const bool is_foreign =
      machine->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_1_6) != JNI_OK;
#ifdef __ANDROID__
  JNIEnv** const place = &env;
#else
  void** const place = reinterpret_cast<void**>(&env);
#endif
  if (is_foreign && machine->AttachCurrentThreadAsDaemon(place, nullptr) != JNI_OK) return;
  const jthrowable earlier = env->ExceptionOccurred();
  env->ExceptionClear();
  tell(env, log_method, level, message);
  env->ExceptionClear();  // a failing log handler must not fail the call that logs
  if (earlier) {
    env->Throw(earlier);
    env->DeleteLocalRef(earlier);
  }
  if (is_foreign) machine->DetachCurrentThread();
}

}  // namespace vkd::jni

extern "C" JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* vm, void*) {
  using namespace vkd::jni;
  JNIEnv* env = nullptr;
  if (vm->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_1_6) != JNI_OK) return JNI_ERR;
  const jclass found = env->FindClass("dev/vkdelegate/Native");
  if (!found || !(log_method = env->GetStaticMethodID(found, "log", "(I[B)V")) ||
      !(fail_method = env->GetStaticMethodID(found, "fail", "(I[B)V"))) {
    return JNI_ERR;
  }
  machine = vm;
  native_class = static_cast<jclass>(env->NewGlobalRef(found));
  return native_class ? JNI_VERSION_1_6 : JNI_ERR;
}
