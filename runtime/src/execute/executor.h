// Walks a program's instructions. Device work is queued, and waited for only when the host needs
// it.
#pragma once

#include "execute/delegate.h"
#include "execute/ports.h"

namespace vkd {

using HostCallback = std::function<int(const vkd_host_call&)>;
using Observer = std::function<void(const vkd_dispatch_time&)>;

class Executor {
 public:
  // `program` has passed verify_program. Builds pipelines, prepacks, and records what it can.
  Executor(const schema::Program& program, Scalars& scalars, Device& device, File& file,
           const std::string& target, HostCallback host);

  // Where the caller puts a method's inputs, and the destinations of its outputs, before `run`.
  std::vector<vkd_tensor>& inputs(size_t method) { return methods_[method]->entrance.tensors; }
  std::vector<vkd_tensor>& outputs(size_t method) { return methods_[method]->exit.destinations; }
  // The outputs last until the next run or reset. With an observer, each dispatch is timed.
  const std::vector<vkd_tensor>& run(size_t method, Observer observer, Interruption interruption);
  void reset();

  const char* target() const { return delegates_.empty() ? "none" : delegates_[0]->target(); }
  uint64_t constant_bytes() const { return residents_.nbytes(); }
  uint64_t memory_bytes() const { return memories_.nbytes(); }

 private:
  // A method or a host operator: values cross it both ways.
  struct Boundary {
    Entrance entrance;
    Exit exit;
  };
  // What one instruction keeps between runs.
  struct Site {
    explicit Site(Device& device) : recording(device) {}
    Recording recording;
    std::unique_ptr<Boundary> boundary;
  };

  void load_delegates(File& file, const std::string& target);
  Site prepare(const schema::Instruction& instruction);
  bool is_fixed(const schema::Call& call) const;

  void execute(uint32_t block);
  void execute(const schema::Instruction& instruction, Site& site);
  void resolve_arguments(const schema::Call& call);
  std::vector<Launch> launches_of(const schema::Call& call);
  void record(const schema::Call& call, Recording& recording);
  void profile(const schema::Call& call);
  void call_host(const schema::HostCall& call, Boundary& boundary);
  void receive(const schema::Arrival& arrival, Entrance& entrance);
  const uint8_t* read(const Span& span, Recording& recording);
  void poison(const schema::Poison& poison, Recording& recording);
  [[noreturn]] void refuse(const schema::Check& check);

  const schema::Program& program_;
  Scalars& scalars_;
  Device& device_;
  const HostCallback host_;
  Observer observer_;
  Stream stream_;
  Pipelines pipelines_;
  Residents residents_;
  Memories memories_;
  std::vector<std::unique_ptr<Delegate>> delegates_;
  std::vector<std::vector<Site>> sites_;  // by block and instruction
  std::vector<std::unique_ptr<Boundary>> methods_;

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
