// vkdelegate as a backend of ExecuTorch. It registers itself when it is loaded.
//
// Each delegate of a .pte is a whole program, run through the C API. Its module owns the scratch
// and the state, for which ExecuTorch plans no memory.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>
#include <executorch/runtime/platform/log.h>
#include <vkdelegate.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

namespace {

namespace et = executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;

// By vkd_dtype.
constexpr std::array kScalarTypes{
    ScalarType::Float, ScalarType::Half, ScalarType::BFloat16,     ScalarType::Double,
    ScalarType::Bool,  ScalarType::Char, ScalarType::Byte,         ScalarType::Short,
    ScalarType::Int,   ScalarType::Long, ScalarType::ComplexFloat, ScalarType::ComplexDouble};

int32_t dtype_of(const Tensor& tensor) {
  const auto found = std::find(kScalarTypes.begin(), kScalarTypes.end(), tensor.scalar_type());
  return found == kScalarTypes.end() ? -1 : static_cast<int32_t>(found - kScalarTypes.begin());
}

et::Error error_for(vkd_status status) {
  if (status == VKD_OK) return et::Error::Ok;
  ET_LOG(Error, "vkdelegate: %s", vkd_last_error());
  switch (status) {
    case VKD_INVALID_ARGUMENT:
    case VKD_INVALID_INPUT:
      return et::Error::InvalidArgument;
    case VKD_INVALID_PROGRAM:
      return et::Error::InvalidProgram;
    case VKD_NO_DEVICE:
    case VKD_UNSUPPORTED:
      return et::Error::DelegateInvalidCompatibility;
    case VKD_OUT_OF_MEMORY:
      return et::Error::DelegateMemoryAllocationFailed;
    default:
      return et::Error::Internal;
  }
}

template <typename Struct>
Struct blank() {
  Struct result{};
  result.struct_size = sizeof result;
  return result;
}

// An input or an output of the program, and the argument of ExecuTorch's that it stands for.
class Port {
 public:
  Port(const vkd_port_info& info, size_t argument) : argument_(argument), dtype_(info.dtype) {}

  size_t argument() const { return argument_; }
  vkd_tensor* tensor() { return &tensor_; }

  // Describes the value. The runtime checks it, and reorders it if its dim order is another.
  bool read(const et::EValue& value) {
    tensor_ = blank<vkd_tensor>();
    if (value.isTensor()) {
      const Tensor& given = value.toTensor();
      if (given.dim() > VKD_MAX_RANK) return false;
      tensor_.dtype = dtype_of(given);
      tensor_.rank = static_cast<uint32_t>(given.dim());
      std::copy(given.sizes().begin(), given.sizes().end(), tensor_.shape);
      point_at(given, tensor_);
      // A size may come as a scalar tensor of 32 bits.
      if (dtype_ == VKD_INT64 && tensor_.dtype == VKD_INT32 && given.dim() == 0) {
        hold(VKD_INT64, int64_t{*given.const_data_ptr<int32_t>()});
      }
    } else if (value.isInt()) {
      hold(VKD_INT64, value.toInt());
    } else if (value.isDouble()) {
      hold(VKD_FLOAT64, value.toDouble());
    } else if (value.isBool()) {
      hold(VKD_BOOL, value.toBool());
    }
    return value.isTensor() || value.isScalar();
  }

  // Gives an output its place, once the run has told its shape.
  bool place(const et::EValue& value, vkd_tensor& result) {
    if (!value.isTensor()) {
      result.data = &number_;
      return result.rank == 0;
    }
    std::array<executorch::aten::SizesType, VKD_MAX_RANK> shape{};
    for (uint32_t axis = 0; axis < result.rank; ++axis) {
      shape[axis] = static_cast<executorch::aten::SizesType>(result.shape[axis]);
      if (shape[axis] != result.shape[axis]) return false;
    }
    const Tensor& wanted = value.toTensor();
    const et::ArrayRef<executorch::aten::SizesType> sizes(shape.data(), result.rank);
    if (dtype_of(wanted) != dtype_ || et::resize_tensor(wanted, sizes) != et::Error::Ok) {
      return false;
    }
    point_at(wanted, result);
    return true;
  }

  void finish(et::EValue& value) const {
    if (value.isTensor()) return;
    value = dtype_ == VKD_BOOL      ? et::EValue(held<bool>())
            : dtype_ == VKD_FLOAT64 ? et::EValue(held<double>())
                                    : et::EValue(held<int64_t>());
  }

 private:
  void point_at(const Tensor& source, vkd_tensor& tensor) {
    // From the dim order, which is what ExecuTorch keeps true when it resizes.
    int64_t step = 1;
    for (size_t place = tensor.rank; place-- > 0;) {
      const size_t axis = source.dim_order()[place];
      strides_[axis] = step;
      step *= std::max<int64_t>(tensor.shape[axis], 1);
    }
    tensor.strides = strides_.data();
    tensor.data = source.mutable_data_ptr();
  }

  template <typename Number>
  void hold(vkd_dtype dtype, Number number) {
    std::memcpy(&number_, &number, sizeof number);
    tensor_.dtype = dtype;
    tensor_.data = &number_;
  }

  template <typename Number>
  Number held() const {
    Number number;
    std::memcpy(&number, &number_, sizeof number);
    return number;
  }

  size_t argument_;
  int32_t dtype_;
  vkd_tensor tensor_{};
  std::array<int64_t, VKD_MAX_RANK> strides_{};
  int64_t number_ = 0;
};

class Delegate {
 public:
  et::Error load(const et::FreeableBuffer& program, const vkd_load_options& options) {
    vkd_module* loaded = nullptr;
    ET_CHECK_OK_OR_RETURN_ERROR(
        error_for(vkd_load_memory(program.data(), program.size(), &options, &loaded)));
    module_.reset(loaded);
    auto method = blank<vkd_method_info>();
    ET_CHECK_OK_OR_RETURN_ERROR(error_for(vkd_get_method_info(loaded, 0, &method)));
    auto info = blank<vkd_port_info>();
    for (size_t index = 0; index < method.input_count; ++index) {
      ET_CHECK_OK_OR_RETURN_ERROR(error_for(vkd_get_input_info(loaded, 0, index, &info)));
      // The name starts with its position, since an argument of a fixed value has no port.
      inputs_.emplace_back(info, std::strtoul(info.name, nullptr, 10));
    }
    for (size_t index = 0; index < method.output_count; ++index) {
      ET_CHECK_OK_OR_RETURN_ERROR(error_for(vkd_get_output_info(loaded, 0, index, &info)));
      outputs_.emplace_back(info, index);
    }
    for (std::vector<Port>* ports : {&inputs_, &outputs_}) {
      for (Port& port : *ports) tensors_.push_back(port.tensor());
    }
    return et::Error::Ok;
  }

  // `arguments` has the inputs, and then the outputs.
  et::Error run(et::Span<et::EValue*> arguments) {
    ET_CHECK_OR_RETURN_ERROR(arguments.size() >= tensors_.size(), InvalidArgument,
                             "vkdelegate: the call has too few arguments");
    const size_t given = arguments.size() - outputs_.size();
    for (Port& port : inputs_) {
      ET_CHECK_OR_RETURN_ERROR(port.argument() < given && port.read(*arguments[port.argument()]),
                               InvalidArgument, "vkdelegate: argument %zu is no tensor or number",
                               port.argument());
    }
    for (Port& port : outputs_) *port.tensor() = blank<vkd_tensor>();
    results_ = arguments.data() + given;

    auto call = blank<vkd_call>();
    call.inputs = tensors_.data();
    call.input_count = inputs_.size();
    call.outputs = tensors_.data() + inputs_.size();
    call.output_count = outputs_.size();
    call.user = this;
    call.allocate = [](void* user, size_t index, vkd_tensor* output) {
      auto& self = *static_cast<Delegate*>(user);
      return self.outputs_[index].place(*self.results_[index], *output) ? 0 : 1;
    };
    ET_CHECK_OK_OR_RETURN_ERROR(error_for(vkd_run(module_.get(), &call)));
    for (const Port& port : outputs_) port.finish(*results_[port.argument()]);
    return et::Error::Ok;
  }

 private:
  std::unique_ptr<vkd_module, decltype(&vkd_destroy)> module_{nullptr, vkd_destroy};
  std::vector<Port> inputs_, outputs_;
  std::vector<vkd_tensor*> tensors_;
  et::EValue** results_ = nullptr;  // of the run that is under way
};

class Backend final : public et::BackendInterface {
 public:
  bool is_available() const override {
    return vkd_list_devices([](void*, const vkd_device_info*) {}, nullptr) == VKD_OK;
  }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext& context,
                                       et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec>) const override {
    const auto option = [&](const char* key) {
      const et::Result<const char*> found = context.get_runtime_spec<const char*>(key);
      return found.ok() ? found.get() : nullptr;
    };
    auto options = blank<vkd_load_options>();
    options.device = option("device");
    options.target = option("target");
    options.cache_dir = option("cache_dir");
    options.log = [](void*, vkd_log_level level, const char* message) {
      if (level == VKD_LOG_WARNING) {
        ET_LOG(Info, "vkdelegate: %s", message);
      } else {
        ET_LOG(Error, "vkdelegate: %s", message);
      }
    };
    auto delegate = std::make_unique<Delegate>();
    ET_CHECK_OK_OR_RETURN_ERROR(delegate->load(*processed, options));
    processed->Free();
    return delegate.release();
  }

  et::Error execute(et::BackendExecutionContext&, et::DelegateHandle* handle,
                    et::Span<et::EValue*> arguments) const override {
    return static_cast<Delegate*>(handle)->run(arguments);
  }

  // The handle is null if `init` failed.
  void destroy(et::DelegateHandle* handle) const override { delete static_cast<Delegate*>(handle); }
};

Backend backend;
[[maybe_unused]] const et::Error registered = et::register_backend({"VkdelegateBackend", &backend});

}  // namespace
