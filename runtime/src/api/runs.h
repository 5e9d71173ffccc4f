// A module's runs as its caller sees them: begun, perhaps left to the device, and ended.
#pragma once

#include "execute/executor.h"

namespace vkd {

// Throws unless the call's semaphores can be used.
void verify_semaphores(const vkd_call& call, const Device& device);

class Runs {
 public:
  Runs(const schema::Program& program, Executor& executor, Stream& stream)
      : program_(program), executor_(executor), stream_(stream) {}

  // Each of these first ends a run that was submitted.
  void run(const vkd_call& call) { perform(call, true); }
  void submit(const vkd_call& call) { perform(call, false); }
  void reset();
  void seed(uint64_t value);

  void wait();
  // Ends the submitted run if the device is done with it, and gives whether none is left.
  bool poll();

 private:
  void perform(const vkd_call& call, bool waits);
  void start(const vkd_call& call);
  void prepare_outputs(const vkd_call& call);
  void store_outputs(Boundary& boundary);
  template <typename Work>
  void or_give_up(Work work);

  const schema::Program& program_;
  Executor& executor_;
  Stream& stream_;
  Boundary* submitted_ = nullptr;
  // The outputs' destinations, which outlast the caller's structs.
  std::vector<vkd_tensor> outputs_;
  std::vector<Strides> strides_;
};

}  // namespace vkd
