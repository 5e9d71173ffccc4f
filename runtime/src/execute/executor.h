// Walks a program's instructions. Device work is queued, and waited for only when the host needs
// it.
#pragma once

#include <list>

#include "execute/pacer.h"
#include "execute/ports.h"
#include "execute/slots.h"
#include "execute/unrolling.h"

namespace vkd {

using HostCallback = std::function<int(const vkd_host_call&)>;
using Observer = std::function<void(const vkd_dispatch_time&)>;

class Executor {
 public:
  // `program` has passed verify_program, and `kernels` are built. Records what it can of the
  // first method, or with `precompiles` of all.
  Executor(const schema::Program& program, Scalars& scalars, Kernels& kernels, File& file,
           HostCallback host);

  // The caller sets its placement's tensors before `start`, and finds the outputs in its exit.
  Boundary& boundary(size_t method) { return *methods_[method]; }
  // On a stream that has begun: queues the method's work, up to sending its outputs. With an
  // observer, each dispatch is timed.
  void start(size_t method, Observer observer);
  void reset();
  void seed(uint64_t value);

  uint64_t memory_bytes() const { return memories_.nbytes(); }

 private:
  // What one instruction keeps between runs.
  struct Site {
    explicit Site(Device& device) { recordings.emplace_back(device); }
    // The latest first. A call has more than one only for the application's buffers, which tend to
    // take turns.
    std::list<Recording> recordings;
    std::unique_ptr<Boundary> boundary;
    std::unique_ptr<Unrolling> unrolling;  // of a loop without waits
  };

  Site prepare(const schema::Instruction& instruction);
  void prepare_method(size_t index);
  void record_fixed_calls(uint32_t block);
  bool is_fixed(const schema::Call& call) const;

  void execute(uint32_t block);
  void execute(const schema::Instruction& instruction, Site& site);
  void resolve_arguments(const schema::Call& call);
  std::vector<Launch> launches_of(const schema::Call& call);
  void call_delegate(const schema::Call& call, std::list<Recording>& recordings);
  void repeat(const schema::Loop& loop, Unrolling* own);
  void profile(const schema::Call& call);
  void call_host(const schema::HostCall& call, Boundary& boundary);
  void receive(const schema::Arrival& arrival, Entrance& entrance);
  void poison(const schema::Poison& poison, Recording& recording);
  [[noreturn]] void refuse(const schema::Check& check);

  const schema::Program& program_;
  Scalars& scalars_;
  Kernels& kernels_;
  Device& device_;
  Stream& stream_;
  const HostCallback host_;
  Observer observer_;
  Pacer pacer_;
  Slots slots_;
  Staging staging_;
  Memories memories_;
  const Transport transport_{device_, stream_, staging_, memories_, scalars_};
  std::vector<std::vector<Site>> sites_;  // by block and instruction
  std::vector<std::unique_ptr<Boundary>> methods_;
  Placement* placement_ = nullptr;  // of the method that is running
  const std::vector<bool> never_waits_ = blocks_without_waits(program_);
  Unrolling* unrolling_ = nullptr;  // of the outermost loop that is being walked

  // Kept between instructions so that a run allocates nothing.
  Fingerprint fingerprint_;
  std::vector<Span> spans_;
  std::vector<Number> numbers_;
  std::vector<Transfer> transfers_;
  std::vector<const vkd_tensor*> host_arguments_;
  std::vector<vkd_tensor*> host_results_;

  Stream::Guard guard_{stream_};
};

}  // namespace vkd
