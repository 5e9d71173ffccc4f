// One method of a loaded module, with its inputs. Goes through the C API alone.
#pragma once

#include <memory>

#include "npy.h"
#include "options.h"
#include "report.h"

namespace vkd::runner {

struct Failure : std::runtime_error {
  Failure(vkd_status code, const char* message) : std::runtime_error(message), status(code) {}
  vkd_status status;
};

// Throws the runtime's message unless `status` is VKD_OK.
void require_ok(vkd_status status);

class Session {
 public:
  Session(const Options& options, std::vector<npy::Array> inputs);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  std::vector<vkd_port_info> input_ports() const;
  const std::vector<npy::Array>& inputs() const { return inputs_; }
  void set_inputs(std::vector<npy::Array> inputs);

  // Runs the method from the exported state, on each row of a sequence, and gives the seconds that
  // it took.
  double run(std::vector<DispatchTime>* profile = nullptr);
  // Those of the latest run, as NumPy can hold them.
  std::vector<npy::Array> take_outputs();
  // Throws if the validation layer has reported anything.
  void close();

  size_t output_count() const { return output_count_; }
  std::vector<std::string> output_keys() const;
  std::string place() const;  // the device and the target

 private:
  static int allocate(void* session, size_t index, vkd_tensor* tensor);
  double call(std::vector<vkd_tensor> tensors);
  double run_sequence();

  const bool is_sequence_;
  int errors_ = 0;
  std::unique_ptr<vkd_module, void (*)(vkd_module*)> module_{nullptr, vkd_destroy};
  size_t method_ = 0, input_count_ = 0, output_count_ = 0;
  bool has_run_ = false;
  std::vector<npy::Array> inputs_, outputs_;
  std::vector<DispatchTime>* profile_ = nullptr;
};

}  // namespace vkd::runner
