// The native methods of Native.java that run a module.
#include <array>
#include <vector>

#include "bridge.h"

using namespace vkd::jni;

namespace {

// A Tensor[] as the C API takes it. The array keeps the buffers alive, and null stays without data.
class Tensors {
 public:
  Tensors(JNIEnv* env, jobjectArray array)
      : env_(env), array_(array), entries_(static_cast<size_t>(env->GetArrayLength(array))) {
    for (Entry& entry : entries_) {
      const Frame frame(env);
      const auto index = static_cast<jsize>(pointers.size());
      if (const jobject tensor = env->GetObjectArrayElement(array, index)) read(tensor, entry);
      pointers.push_back(&entry.tensor);
    }
  }

  // A vkd_call.allocate that puts a new Tensor into the array.
  static int allocate(void* user, size_t index, vkd_tensor* output) {
    const Tensors& self = *static_cast<Tensors*>(user);
    JNIEnv* const env = self.env_;
    return !guarded(env, [&] {
      check(env);
      const Frame frame(env);
      const jobject tensor = construct(env, "dev/vkdelegate/Tensor", "(I[J)V", jint{output->dtype},
                                       to_java(env, output->shape, output->rank));
      env->SetObjectArrayElement(self.array_, static_cast<jsize>(index), tensor);
      check(env);
      output->data = self.data_of(tensor);
      output->strides = nullptr;
      return true;
    });
  }

  std::vector<vkd_tensor*> pointers;

 private:
  struct Entry {
    vkd_tensor tensor = sized<vkd_tensor>();
    std::array<int64_t, VKD_MAX_RANK> strides{};
  };

  void* data_of(jobject tensor) const {
    return env_->GetDirectBufferAddress(object_in(env_, tensor, "bytes", "Ljava/nio/ByteBuffer;"));
  }

  // Gives their count, which Tensor keeps within VKD_MAX_RANK.
  uint32_t read_axes(jobject array, int64_t* values) const {
    std::array<jint, VKD_MAX_RANK> narrow{};
    const jsize rank = env_->GetArrayLength(static_cast<jintArray>(array));
    env_->GetIntArrayRegion(static_cast<jintArray>(array), 0, rank, narrow.data());
    for (const jint each : narrow) *values++ = each;
    return static_cast<uint32_t>(rank);
  }

  void read(jobject tensor, Entry& entry) const {
    entry.tensor.dtype = env_->GetIntField(tensor, field_of(env_, tensor, "code", "I"));
    entry.tensor.rank = read_axes(object_in(env_, tensor, "shape", "[I"), entry.tensor.shape);
    entry.tensor.data = data_of(tensor);
    if (const jobject strides = object_in(env_, tensor, "strides", "[I")) {
      read_axes(strides, entry.strides.data());
      entry.tensor.strides = entry.strides.data();
    }
  }

  JNIEnv* env_;
  jobjectArray array_;
  std::vector<Entry> entries_;
};

}  // namespace

VKD_JNI(void, Native, run)
(JNIEnv* env, jclass, jlong module, jint method, jobjectArray given, jobjectArray results,
 jobject should_stop) {
  guarded(env, [&] {
    const Stopper stopper(env, should_stop);
    Tensors inputs(env, given), outputs(env, results);
    auto call = sized<vkd_call>();
    call.method = static_cast<size_t>(method);
    call.inputs = inputs.pointers.data();
    call.input_count = inputs.pointers.size();
    call.outputs = outputs.pointers.data();
    call.output_count = outputs.pointers.size();
    call.user = &outputs;
    call.allocate = Tensors::allocate;
    call.should_stop = Stopper::ask;
    check(env, vkd_run(pointer_of<vkd_module>(module), &call));
  });
}

VKD_JNI(void, Native, reset)(JNIEnv* env, jclass, jlong module) {
  guarded(env, [&] { check(env, vkd_reset(pointer_of<vkd_module>(module))); });
}

VKD_JNI(void, Native, seed)(JNIEnv* env, jclass, jlong module, jlong seed) {
  guarded(env, [&] {
    check(env, vkd_seed(pointer_of<vkd_module>(module), static_cast<uint64_t>(seed)));
  });
}
