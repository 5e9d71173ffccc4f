#include "api/runs.h"

#include "api/arguments.h"

namespace vkd {
namespace {

void check_count(const Tables<schema::Port>& ports, const void* array, size_t count,
                 const char* kind) {
  if (count != ports.size()) {
    std::string names;
    for (const schema::Port* port : ports) list_item(names, text(port->name()));
    fail(VKD_INVALID_INPUT, "expected ", ports.size(), " ", kind, " (", names, "), got ", count);
  }
  if (count != 0 && !array) fail(VKD_INVALID_ARGUMENT, "the array of ", kind, " is NULL");
}

}  // namespace

void verify_semaphores(const vkd_call& call, const Device& device) {
  for (const auto& [array, count] : {std::pair(call.wait_semaphores, call.wait_count),
                                     std::pair(call.signal_semaphores, call.signal_count)}) {
    if (count == 0) continue;
    if (!device.is_borrowed()) {
      fail(VKD_INVALID_ARGUMENT, "semaphores need a module that was loaded with vulkan_device");
    }
    given(array, "an array of semaphores");
    for (size_t i = 0; i < count; ++i) {
      if (!array[i].handle) fail(VKD_INVALID_ARGUMENT, "a semaphore is VK_NULL_HANDLE");
    }
  }
}

template <typename Work>
void Runs::or_give_up(Work work) {
  try {
    work();
  } catch (...) {
    stream_.give_up();
    throw;
  }
}

void Runs::perform(const vkd_call& call, bool waits) {
  stream_.waits.assign(call.wait_semaphores, call.wait_count);
  stream_.signals.assign(call.signal_semaphores, call.signal_count);
  or_give_up([&] {
    wait();
    start(call);
    Boundary& boundary = executor_.boundary(call.method);
    if (waits) {
      stream_.submit_last(/*hurried=*/false);
      boundary.exit.await();
      prepare_outputs(call);
      store_outputs(boundary);
    } else {
      prepare_outputs(call);
      stream_.submit_last(/*hurried=*/true);
      stream_.forget_caller();
      submitted_ = &boundary;
    }
  });
}

void Runs::start(const vkd_call& call) {
  const schema::Method& method = numbered(*program_.methods(), call.method, "method");
  check_count(*method.inputs()->ports(), call.inputs, call.input_count, "inputs");
  check_count(*method.outputs(), call.outputs, call.output_count, "outputs");
  auto tensor = executor_.boundary(call.method).placement.tensors.begin();
  for (size_t i = 0; i < call.input_count; ++i) *tensor++ = read_struct(call.inputs[i], "an input");
  for (size_t i = 0; i < call.output_count; ++i) {
    *tensor++ = read_struct(call.outputs[i], "an output");
  }
  Observer observer;
  if (call.on_dispatch) {
    observer = [&call](const vkd_dispatch_time& time) { call.on_dispatch(call.user, &time); };
  }
  stream_.begin({call.should_stop, call.user});
  executor_.start(call.method, observer);
}

void Runs::prepare_outputs(const vkd_call& call) {
  const std::vector<vkd_tensor>& values = executor_.boundary(call.method).exit.values;
  outputs_.resize(values.size());
  strides_.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    vkd_tensor& output = outputs_[i] = read_struct(call.outputs[i], "an output");
    if (!output.data) {
      output.dtype = values[i].dtype;
      output.rank = values[i].rank;
      std::copy_n(values[i].shape, output.rank, output.shape);
      write_struct(output, call.outputs[i], "an output");
      if (output.buffer) continue;
      if (call.allocate && call.allocate(call.user, i, call.outputs[i]) != 0) {
        fail(VKD_OUT_OF_MEMORY, "output ", i, " could not be allocated");
      }
      output = read_struct(call.outputs[i], "an output");
    }
    require_match(output, values[i], i);
    if (!output.strides) continue;
    std::copy_n(output.strides, output.rank, strides_[i].begin());
    output.strides = strides_[i].data();
  }
}

void Runs::store_outputs(Boundary& boundary) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].data) copy_elements(boundary.exit.values[i], outputs_[i]);
  }
}

void Runs::wait() {
  Boundary* const boundary = std::exchange(submitted_, nullptr);
  if (!boundary) return;
  or_give_up([&] { boundary->exit.await(); });
  store_outputs(*boundary);
}

bool Runs::poll() {
  Boundary* const boundary = std::exchange(submitted_, nullptr);
  bool is_done = true;
  if (boundary) or_give_up([&] { is_done = stream_.is_done(); });
  submitted_ = boundary;
  if (is_done) wait();
  return is_done;
}

void Runs::reset() {
  wait();
  executor_.reset();
}

void Runs::seed(uint64_t value) {
  wait();
  executor_.seed(value);
}

}  // namespace vkd
