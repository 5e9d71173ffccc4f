#include "session.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <utility>

#include "api/sized.h"

namespace vkd::runner {
namespace {

void print_log(void* errors, vkd_log_level level, const char* message) {
  *static_cast<int*>(errors) += level == VKD_LOG_ERROR;
  std::fprintf(stderr, "vkd-run: %s: %s\n", level == VKD_LOG_ERROR ? "error" : "warning", message);
}

}  // namespace

void require_ok(vkd_status status) {
  if (status != VKD_OK) throw Failure(status, vkd_last_error());
}

Session::Session(const Options& options, std::vector<npy::Array> inputs)
    : is_sequence_(options.sequence) {
  auto load = sized<vkd_load_options>();
  load.device = options.device ? options.device->c_str() : nullptr;
  load.target = options.target ? options.target->c_str() : nullptr;
  if (options.report) {
    load.cache_dir = "";        // so that every report has the time of a first load
    load.self_check = VKD_OFF;  // a report says how a target fails, and by how much
  }
  load.tune = options.tune;
  load.tune_budget_ms = static_cast<uint64_t>(std::ceil(options.tune_seconds * 1000));
  load.max_submission_ms = options.max_submission_ms;
  load.user = &errors_;
  load.log = print_log;
  vkd_module* module = nullptr;
  require_ok(vkd_load_file(options.model->c_str(), &load, &module));
  module_.reset(module);
  // The targets of a report must draw the same numbers.
  if (options.seed || options.report) require_ok(vkd_seed(module, options.seed.value_or(0)));

  require_ok(vkd_find_method(module, options.method.c_str(), &method_));
  auto method = sized<vkd_method_info>();
  require_ok(vkd_get_method_info(module, method_, &method));
  output_count_ = method.output_count;
  input_count_ = method.input_count;
  set_inputs(std::move(inputs));
}

std::vector<vkd_port_info> Session::input_ports() const {
  std::vector<vkd_port_info> ports(input_count_, sized<vkd_port_info>());
  for (size_t i = 0; i < ports.size(); ++i)
    require_ok(vkd_get_input_info(module_.get(), method_, i, &ports[i]));
  return ports;
}

std::vector<std::string> Session::output_keys() const {
  std::vector<std::string> keys;
  for (size_t i = 0; i < output_count_; ++i) {
    auto port = sized<vkd_port_info>();
    require_ok(vkd_get_output_info(module_.get(), method_, i, &port));
    keys.push_back(port.key);
  }
  return keys;
}

void Session::set_inputs(std::vector<npy::Array> inputs) {
  inputs_ = std::move(inputs);
  const std::vector<vkd_port_info> ports = input_ports();
  for (size_t i = 0; i < inputs_.size() && i < ports.size(); ++i) {
    if (is_sequence_) inputs_[i] = inputs_[i].row_major();
    if (ports[i].dtype == VKD_BFLOAT16 && inputs_[i].dtype == VKD_FLOAT32) {
      inputs_[i].narrow_to_bfloat16();
    }
  }
}

int Session::allocate(void* session, size_t index, vkd_tensor* tensor) {
  npy::Array& array = static_cast<Session*>(session)->outputs_[index];
  array.dtype = tensor->dtype;
  array.shape.assign(tensor->shape, tensor->shape + tensor->rank);
  size_t nbytes = vkd_dtype_size(tensor->dtype);
  for (const int64_t size : array.shape) nbytes *= static_cast<size_t>(size);
  array.data.resize(nbytes);
  tensor->data = array.data.data();
  return 0;
}

double Session::run(std::vector<DispatchTime>* profile) {
  if (std::exchange(has_run_, true)) require_ok(vkd_reset(module_.get()));
  profile_ = profile;
  if (is_sequence_) return run_sequence();
  std::vector<vkd_tensor> tensors;
  for (const npy::Array& input : inputs_) tensors.push_back(input.tensor());
  return call(std::move(tensors));
}

double Session::run_sequence() {
  const int64_t steps = inputs_[0].shape.empty() ? 0 : inputs_[0].shape[0];
  for (const npy::Array& input : inputs_) {
    if (steps > 0 && !input.shape.empty() && input.shape[0] == steps) continue;
    throw std::runtime_error("--sequence needs inputs with first axes of one size, at least 1");
  }
  double seconds = 0;
  std::vector<npy::Array> stacked;
  for (size_t step = 0; step < static_cast<size_t>(steps); ++step) {
    std::vector<vkd_tensor> rows;
    for (npy::Array& input : inputs_) {
      vkd_tensor& row = rows.emplace_back(input.tensor());
      std::copy(row.shape + 1, row.shape + row.rank, row.shape);
      --row.rank;
      row.data = input.data.data() + step * (input.data.size() / static_cast<size_t>(steps));
    }
    seconds += call(std::move(rows));
    if (step == 0) stacked = outputs_;
    for (size_t i = 0; step != 0 && i < output_count_; ++i) {
      if (outputs_[i].shape != stacked[i].shape) {
        throw std::runtime_error("output " + std::to_string(i) + " changes its shape at step " +
                                 std::to_string(step) + ", so --sequence cannot stack it");
      }
      stacked[i].data += outputs_[i].data;
    }
  }
  for (npy::Array& array : stacked) array.shape.insert(array.shape.begin(), steps);
  outputs_ = std::move(stacked);
  return seconds;
}

double Session::call(std::vector<vkd_tensor> tensors) {
  outputs_.resize(output_count_);
  tensors.resize(inputs_.size() + output_count_, sized<vkd_tensor>());
  std::vector<vkd_tensor*> pointers;
  for (vkd_tensor& tensor : tensors) pointers.push_back(&tensor);

  auto call = sized<vkd_call>();
  call.method = method_;
  call.inputs = pointers.data();
  call.input_count = inputs_.size();
  call.outputs = pointers.data() + inputs_.size();
  call.output_count = output_count_;
  call.user = this;
  call.allocate = allocate;
  if (profile_) {
    call.on_dispatch = [](void* session, const vkd_dispatch_time* time) {
      static_cast<Session*>(session)->profile_->push_back(
          {time->label, time->seconds, time->operations, static_cast<double>(time->nbytes), 1});
    };
  }
  const auto start = std::chrono::steady_clock::now();
  require_ok(vkd_run(module_.get(), &call));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<npy::Array> Session::take_outputs() {
  for (npy::Array& array : outputs_) {
    if (array.dtype == VKD_BFLOAT16) array.widen_from_bfloat16();
  }
  return std::exchange(outputs_, {});
}

void Session::close() {
  module_.reset();
  if (errors_ != 0) throw std::runtime_error("the validation layer reported errors");
}

std::string Session::place() const {
  auto info = sized<vkd_module_info>();
  require_ok(vkd_get_module_info(module_.get(), &info));
  const std::string place = std::string(info.device->name) + ", target " + info.target;
  if (info.tuned_kernels == 0) return place;
  return place + ", with " + std::to_string(info.tuned_kernels) + " tuned kernels";
}

}  // namespace vkd::runner
