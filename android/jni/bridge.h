// Carries values and failures between Java and the C API. Text crosses as byte[] of real UTF-8,
// since JNI's own strings are in a modified one.
#pragma once

#include <jni.h>
#include <vkdelegate.h>

#include <cstdint>
#include <exception>
#include <new>
#include <string>
#include <string_view>

#define VKD_JNI(result, owner, name) \
  extern "C" JNIEXPORT result JNICALL Java_dev_vkdelegate_##owner##_##name

namespace vkd::jni {

// Unwinds to the native method when a Java exception is pending.
struct Pending {};

void check(JNIEnv* env);
// An exception that a callback left pending comes before the status that it caused.
void check(JNIEnv* env, vkd_status status, const char* (*last_error)() = vkd_last_error);
void throw_in_java(JNIEnv* env, vkd_status status, const char* message) noexcept;

template <typename Value>
Value checked(JNIEnv* env, Value value) {
  check(env);
  return value;
}

// Every native method, and every callback from C, does its work in this. After a failure, the
// result is zero and a Java exception is pending.
template <typename Work>
auto guarded(JNIEnv* env, Work work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (const Pending&) {
  } catch (const std::bad_alloc&) {
    throw_in_java(env, VKD_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    throw_in_java(env, VKD_INTERNAL_ERROR, error.what());
  }
  return decltype(work())();
}

// Frees the local references that are made during its life.
class Frame {
 public:
  explicit Frame(JNIEnv* env) : env_(env) {
    if (env->PushLocalFrame(16) != 0) throw Pending();
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { env_->PopLocalFrame(nullptr); }

 private:
  JNIEnv* env_;
};

template <typename Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

template <typename Object>
Object* pointer_of(jlong handle) {
  return reinterpret_cast<Object*>(static_cast<uintptr_t>(handle));
}
inline jlong handle_of(const void* pointer) {
  return static_cast<jlong>(reinterpret_cast<uintptr_t>(pointer));
}

// `array` is a byte[]. Null gives an empty string.
std::string from_java(JNIEnv* env, jobject array);
jbyteArray to_java(JNIEnv* env, std::string_view bytes);
jlongArray to_java(JNIEnv* env, const int64_t* values, size_t count);
// Fails if no Java array is that long.
jsize length_of(JNIEnv* env, size_t count);

jfieldID field_of(JNIEnv* env, jobject object, const char* name, const char* type);
jmethodID method_of(JNIEnv* env, jobject object, const char* name, const char* signature);
inline jobject object_in(JNIEnv* env, jobject object, const char* name, const char* type) {
  return env->GetObjectField(object, field_of(env, object, name, type));
}
inline bool flag_in(JNIEnv* env, jobject object, const char* name) {
  return env->GetBooleanField(object, field_of(env, object, name, "Z"));
}

// The arguments must have exactly the types of the constructor's signature.
template <typename... Arguments>
jobject construct(JNIEnv* env, const char* name, const char* signature, Arguments... arguments) {
  const jclass type = checked(env, env->FindClass(name));
  const jmethodID constructor = checked(env, env->GetMethodID(type, "<init>", signature));
  return checked(env, env->NewObject(type, constructor, arguments...));
}

// While it lives, `ask` on this thread asks a BooleanSupplier whether to stop. It goes by the
// thread, since a generation keeps its callback, and each step may come from another thread.
class Stopper {
 public:
  Stopper(JNIEnv* env, jobject supplier);
  Stopper(const Stopper&) = delete;
  Stopper& operator=(const Stopper&) = delete;
  ~Stopper();

  static int ask(void* unused);

 private:
  JNIEnv* env_;
  jobject supplier_;
  jmethodID method_;
  const Stopper* outer_;
};

// A vkd_load_options.log that any thread may call.
void log_in_java(void* unused, vkd_log_level level, const char* message);

}  // namespace vkd::jni
