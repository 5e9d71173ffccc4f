// The native methods of Native.java that list devices, and load and ask a module.
#include "bridge.h"

using namespace vkd::jni;

namespace {

void append(JNIEnv* env, jobject list, jobject item) {
  env->CallBooleanMethod(list, method_of(env, list, "add", "(Ljava/lang/Object;)Z"), item);
  check(env);
}

jobject device_of(JNIEnv* env, const vkd_device_info& info) {
  return construct(env, "dev/vkdelegate/Device", "(II[B[B)V", static_cast<jint>(info.index),
                   jint{info.type}, to_java(env, info.name), to_java(env, info.driver));
}

struct Callback {
  JNIEnv* env;
  jobject object;
};

void add_device(void* user, const vkd_device_info* info) {
  const Callback& to = *static_cast<Callback*>(user);
  guarded(to.env, [&] {
    check(to.env);
    const Frame frame(to.env);
    append(to.env, to.object, device_of(to.env, *info));
  });
}

int report_progress(void* user, double fraction) {
  const Callback& to = *static_cast<Callback*>(user);
  return !guarded(to.env, [&] {
    check(to.env);
    const jmethodID goes_on = method_of(to.env, to.object, "goesOn", "(D)Z");
    return checked(to.env, to.env->CallBooleanMethod(to.object, goes_on, fraction));
  });
}

// `given` is a LoadOptions.
template <typename Load>
jlong loaded(JNIEnv* env, jobject given, Load load) {
  return guarded(env, [&] {
    const auto string_in = [&](const char* name, std::string& kept) {
      const jobject bytes = object_in(env, given, name, "[B");
      return bytes ? (kept = from_java(env, bytes)).c_str() : nullptr;
    };
    const auto long_in = [&](const char* name) {
      return static_cast<uint64_t>(env->GetLongField(given, field_of(env, given, name, "J")));
    };
    std::string device, target, cache_dir;
    Callback progress{env, given};  // which only the load calls
    auto options = sized<vkd_load_options>();
    options.device = string_in("device", device);
    options.target = string_in("target", target);
    options.cache_dir = string_in("cacheDir", cache_dir);
    options.timeout_ms = long_in("timeoutMillis");
    options.tune_budget_ms = long_in("tuneMillis");
    options.tune = options.tune_budget_ms != 0;
    options.self_check = env->GetIntField(given, field_of(env, given, "selfCheck", "I"));
    options.precompile = env->GetBooleanField(given, field_of(env, given, "precompile", "Z"));
    options.max_submission_ms =
        env->GetDoubleField(given, field_of(env, given, "maxSubmissionMillis", "D"));
    options.user = &progress;
    options.on_progress = report_progress;
    options.log = log_in_java;
    vkd_module* module = nullptr;
    check(env, load(&options, &module));
    return handle_of(module);
  });
}

vkd_module_info info_of(JNIEnv* env, jlong module) {
  auto info = sized<vkd_module_info>();
  check(env, vkd_get_module_info(pointer_of<vkd_module>(module), &info));
  return info;
}

template <typename Get>
jobject ports_of(JNIEnv* env, jlong module, size_t method, size_t count, Get get) {
  const jobject list = construct(env, "java/util/ArrayList", "()V");
  for (size_t index = 0; index < count; ++index) {
    const Frame frame(env);
    auto port = sized<vkd_port_info>();
    check(env, get(pointer_of<vkd_module>(module), method, index, &port));
    append(
        env, list,
        construct(env, "dev/vkdelegate/Port", "([B[BI[J[J)V", to_java(env, port.name),
                  to_java(env, port.key), jint{port.dtype}, to_java(env, port.min_shape, port.rank),
                  to_java(env, port.max_shape, port.rank)));
  }
  return list;
}

}  // namespace

VKD_JNI(jbyteArray, Native, version)(JNIEnv* env, jclass) {
  return guarded(env, [&] { return to_java(env, vkd_version()); });
}

VKD_JNI(void, Native, listDevices)(JNIEnv* env, jclass, jobject list) {
  Callback to{env, list};
  guarded(env, [&] { check(env, vkd_list_devices(add_device, &to)); });
}

VKD_JNI(jlong, Native, loadFile)(JNIEnv* env, jclass, jbyteArray path, jobject given) {
  return loaded(env, given, [&](const vkd_load_options* options, vkd_module** module) {
    return vkd_load_file(from_java(env, path).c_str(), options, module);
  });
}

VKD_JNI(jlong, Native, loadMemory)(JNIEnv* env, jclass, jobject buffer, jobject given) {
  return loaded(env, given, [&](const vkd_load_options* options, vkd_module** module) {
    const auto nbytes = static_cast<size_t>(env->GetDirectBufferCapacity(buffer));
    return vkd_load_memory(env->GetDirectBufferAddress(buffer), nbytes, options, module);
  });
}

VKD_JNI(jlong, Native, loadDescriptor)
(JNIEnv* env, jclass, jint descriptor, jlong offset, jlong length, jobject given) {
  return loaded(env, given, [&](const vkd_load_options* options, vkd_module** module) {
    return vkd_load_descriptor(descriptor, static_cast<uint64_t>(offset),
                               static_cast<uint64_t>(length), options, module);
  });
}

VKD_JNI(void, Native, destroy)(JNIEnv*, jclass, jlong module) {
  vkd_destroy(pointer_of<vkd_module>(module));
}

VKD_JNI(jobject, Native, device)(JNIEnv* env, jclass, jlong module) {
  return guarded(env, [&] { return device_of(env, *info_of(env, module).device); });
}

VKD_JNI(jbyteArray, Native, target)(JNIEnv* env, jclass, jlong module) {
  return guarded(env, [&] { return to_java(env, info_of(env, module).target); });
}

VKD_JNI(jobject, Native, statistics)(JNIEnv* env, jclass, jlong module) {
  return guarded(env, [&] {
    const vkd_module_info info = info_of(env, module);
    return construct(env, "dev/vkdelegate/Statistics", "(JJJJZ)V",
                     static_cast<jlong>(info.constant_bytes), static_cast<jlong>(info.memory_bytes),
                     static_cast<jlong>(info.dispatches), static_cast<jlong>(info.submissions),
                     static_cast<jboolean>(info.self_check != VKD_UNCHECKED));
  });
}

VKD_JNI(void, Native, listMethods)(JNIEnv* env, jclass, jlong module, jobject owner, jobject list) {
  guarded(env, [&] {
    for (size_t index = 0, count = info_of(env, module).method_count; index < count; ++index) {
      const Frame frame(env);
      auto info = sized<vkd_method_info>();
      check(env, vkd_get_method_info(pointer_of<vkd_module>(module), index, &info));
      append(env, list,
             construct(env, "dev/vkdelegate/Method",
                       "(Ldev/vkdelegate/Handle;I[BLjava/util/List;Ljava/util/List;)V", owner,
                       static_cast<jint>(index), to_java(env, info.name),
                       ports_of(env, module, index, info.input_count, vkd_get_input_info),
                       ports_of(env, module, index, info.output_count, vkd_get_output_info)));
    }
  });
}

VKD_JNI(jbyteArray, Native, attachment)(JNIEnv* env, jclass, jlong module, jbyteArray name) {
  return guarded(env, [&] {
    const void* data = nullptr;
    size_t nbytes = 0;
    check(env, vkd_get_attachment(pointer_of<vkd_module>(module), from_java(env, name).c_str(),
                                  &data, &nbytes));
    return data ? to_java(env, {static_cast<const char*>(data), nbytes}) : nullptr;
  });
}
