// vkd-run: runs a .vkd program on .npy files, through the C API alone.
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>

#include "npy.h"

namespace {

namespace fs = std::filesystem;
using vkd::npy::Array;

constexpr char kUsage[] =
    R"(usage: vkd-run MODEL.vkd [--input A.npy]... --output-dir DIR [options]

Runs the model once and writes DIR/output_0.npy, DIR/output_1.npy, ...

  --input FILE      one per input of the model, in its order
  --output-dir DIR  made if it is missing
  --method NAME     the method to run (default: forward)
  --device DEVICE   an index or part of a name (default: $VKD_DEVICE, or else the best)
  --target NAME     force a target (default: $VKD_TARGET, or else the one that suits)
  --list-devices    show the devices and exit
  --help            show this text and exit
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  std::optional<std::string> model, output_dir, device, target;
  std::string method = "forward";
  std::vector<std::string> inputs;
  bool help = false, list_devices = false;
};

Options parse_options(int argc, char** argv) {
  Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    const auto value = [&]() -> std::string {
      if (equals != word.npos) return word.substr(equals + 1);
      if (++i == argc) throw UsageError(flag + " needs a value");
      return argv[i];
    };
    if (flag == "--help" || flag == "-h") {
      options.help = true;
    } else if (flag == "--list-devices") {
      options.list_devices = true;
    } else if (flag == "--input") {
      options.inputs.push_back(value());
    } else if (flag == "--output-dir") {
      options.output_dir = value();
    } else if (flag == "--method") {
      options.method = value();
    } else if (flag == "--device") {
      options.device = value();
    } else if (flag == "--target") {
      options.target = value();
    } else if (word[0] == '-' || options.model) {
      throw UsageError("unexpected argument '" + word + "'");
    } else {
      options.model = word;
    }
  }
  return options;
}

void check(vkd_status status) {
  if (status != VKD_OK) throw std::runtime_error(vkd_last_error());
}

template <typename Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

Array read_array(const std::string& path) {
  try {
    if (fs::is_directory(fs::u8path(path))) throw std::runtime_error("it is a directory");
    std::ifstream stream(fs::u8path(path), std::ios::binary);
    if (!stream) throw std::runtime_error(std::strerror(errno));
    std::ostringstream bytes;
    bytes << stream.rdbuf();
    return vkd::npy::parse(bytes.str());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot read '" + path + "': " + error.what());
  }
}

// Writes under other names first, so that a failure leaves no partial output.
void write_arrays(std::vector<Array>& arrays, const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw std::runtime_error("cannot make '" + folder.u8string() + "': " + error.message());
  const auto path = [&](size_t index, const char* suffix) {
    return folder / ("output_" + std::to_string(index) + suffix);
  };
  try {
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].dtype == VKD_BFLOAT16) arrays[i].widen_from_bfloat16();
      std::ofstream stream(path(i, ".partial"), std::ios::binary);
      if (!(stream << vkd::npy::serialize(arrays[i])).flush()) {
        throw std::runtime_error("cannot write '" + path(i, ".npy").u8string() +
                                 "': " + std::strerror(errno));
      }
    }
    for (size_t i = 0; i < arrays.size(); ++i) fs::rename(path(i, ".partial"), path(i, ".npy"));
  } catch (...) {
    for (size_t i = 0; i < arrays.size(); ++i) fs::remove(path(i, ".partial"), error);
    throw;
  }
}

int allocate_output(void* outputs, size_t index, vkd_tensor* tensor) {
  Array& array = (*static_cast<std::vector<Array>*>(outputs))[index];
  array.dtype = tensor->dtype;
  array.shape.assign(tensor->shape, tensor->shape + tensor->rank);
  size_t nbytes = vkd_dtype_size(tensor->dtype);
  for (const int64_t size : array.shape) nbytes *= static_cast<size_t>(size);
  array.data.resize(nbytes);
  tensor->data = array.data.data();
  return 0;
}

std::vector<Array> run_method(vkd_module* module, const std::string& name,
                              std::vector<Array>& inputs) {
  auto call = sized<vkd_call>();
  check(vkd_find_method(module, name.c_str(), &call.method));
  auto method = sized<vkd_method_info>();
  check(vkd_get_method_info(module, call.method, &method));

  std::vector<vkd_tensor> tensors(inputs.size() + method.output_count, sized<vkd_tensor>());
  for (size_t i = 0; i < std::min(inputs.size(), method.input_count); ++i) {
    auto port = sized<vkd_port_info>();
    check(vkd_get_input_info(module, call.method, i, &port));
    if (port.dtype == VKD_BFLOAT16 && inputs[i].dtype == VKD_FLOAT32)
      inputs[i].narrow_to_bfloat16();
    tensors[i] = inputs[i].tensor();
  }
  std::vector<vkd_tensor*> pointers;
  for (vkd_tensor& tensor : tensors) pointers.push_back(&tensor);
  std::vector<Array> outputs(method.output_count);
  call.inputs = pointers.data();
  call.input_count = inputs.size();
  call.outputs = pointers.data() + inputs.size();
  call.output_count = outputs.size();
  call.user = &outputs;
  call.allocate = allocate_output;
  check(vkd_run(module, &call));
  return outputs;
}

void print_log(void* errors, vkd_log_level level, const char* message) {
  *static_cast<int*>(errors) += level == VKD_LOG_ERROR;
  std::fprintf(stderr, "vkd-run: %s: %s\n", level == VKD_LOG_ERROR ? "error" : "warning", message);
}

void print_device(void*, const vkd_device_info* device) {
  std::printf("%u: %s; %s\n", device->index, device->name, device->driver);
}

void run(const Options& options) {
  if (!options.model) throw UsageError("no model was given");
  if (!options.output_dir) throw UsageError("--output-dir is missing");
  std::vector<Array> inputs;
  for (const std::string& path : options.inputs) inputs.push_back(read_array(path));

  int errors = 0;
  auto load = sized<vkd_load_options>();
  load.device = options.device ? options.device->c_str() : nullptr;
  load.target = options.target ? options.target->c_str() : nullptr;
  load.user = &errors;
  load.log = print_log;
  vkd_module* loaded = nullptr;
  check(vkd_load_file(options.model->c_str(), &load, &loaded));
  std::unique_ptr<vkd_module, void (*)(vkd_module*)> module(loaded, vkd_destroy);
  std::vector<Array> outputs = run_method(loaded, options.method, inputs);
  module.reset();
  if (errors != 0) throw std::runtime_error("the validation layer reported errors");
  write_arrays(outputs, fs::u8path(*options.output_dir));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Options options = parse_options(argc, argv);
    if (options.help) {
      std::fputs(kUsage, stdout);
    } else if (options.list_devices) {
      check(vkd_list_devices(print_device, nullptr));
    } else {
      run(options);
    }
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "vkd-run: %s; see --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "vkd-run: %s\n", error.what());
    return 1;
  }
}
