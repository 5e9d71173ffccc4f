// All that depends on the target: a program's delegates, with their pipelines and constants.
#pragma once

#include "execute/delegate.h"

namespace vkd {

class Kernels {
 public:
  // Chooses each partition's variant, and builds nothing yet.
  Kernels(const schema::Program& program, Device& device, File& file, const TargetChoice& choice);

  // Those of the partitions, each once. Mostly all have the same.
  const std::vector<std::string>& targets() const { return targets_; }
  // Whether each partition has a variant that is not excluded.
  bool is_complete() const { return is_complete_; }

  void substitute(const Donors& donors);
  // Builds the constants, the first time, and meanwhile pipelines: those that every call of the
  // first method needs, or else `all`.
  void build(File& file, Progress& progress, bool all);

  // Builds the pipelines that they lack.
  std::vector<Launch> launches(Delegate& delegate, const std::vector<Span>& arguments,
                               const std::vector<Number>& scalars,
                               const std::vector<Number>& choosing);
  // Runs the launches one after another, and gives the seconds of each.
  std::vector<double> time_each(const std::vector<Launch>& launches);

  uint64_t constant_bytes() const { return residents_.nbytes(); }
  size_t pipeline_count() const { return pipelines_.built_count(); }
  size_t substitute_count() const { return substitute_count_; }

  Device& device;
  Stream stream;
  std::vector<std::unique_ptr<Delegate>> delegates;

 private:
  Pipelines::Keys first_needs();

  const schema::Program& program_;
  const uint64_t reserved_bytes_;  // for the program's memories
  Pipelines pipelines_;
  Residents residents_;
  std::vector<std::string> targets_;
  size_t substitute_count_ = 0;
  bool is_complete_ = true, has_constants_ = false;
  Stream::Guard guard_{stream};
};

}  // namespace vkd
