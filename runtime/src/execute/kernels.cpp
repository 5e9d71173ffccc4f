#include "execute/kernels.h"

#include <algorithm>

#include "execute/memories.h"

namespace vkd {

Kernels::Kernels(const schema::Program& program, Device& opened, File& file,
                 const TargetChoice& choice)
    : device(opened),
      stream(opened),
      program_(program),
      reserved_bytes_(planned_device_bytes(program)),
      pipelines_(opened) {
  file.begin_target();
  for (const schema::Partition* partition : *program.partitions()) {
    delegates.push_back(
        std::make_unique<Delegate>(file.read_table(partition->blob()), device, choice));
    const char* const name = delegates.back()->target();
    is_complete_ &= name != nullptr;
    if (name && !std::count(targets_.begin(), targets_.end(), name)) targets_.push_back(name);
  }
}

void Kernels::substitute(const Donors& donors) {
  substitute_count_ = 0;
  for (const auto& delegate : delegates) substitute_count_ += delegate->substitute(donors);
}

Pipelines::Keys Kernels::first_needs() {
  Pipelines::Keys keys;
  if (program_.methods()->size() == 0) return keys;
  const schema::Block& body = *program_.blocks()->Get(program_.methods()->Get(0)->body());
  for (const schema::Instruction* step : *body.instructions()) {
    if (const auto* call = step->action_as_Call()) delegates[call->delegate()]->list_certain(keys);
  }
  return keys;
}

void Kernels::build(File& file, Progress& progress, bool all) {
  stream.begin(progress.interruption());
  for (const auto& delegate : delegates) delegate->prepare(pipelines_, residents_, file);
  if (!has_constants_) require_room(device, residents_.nbytes() + reserved_bytes_);
  Pipelines::Compilation compilation(pipelines_, all ? pipelines_.wanted() : first_needs());
  const auto finish = [&] {
    progress.begin_stage(0.6);
    compilation.finish(progress);
  };
  // A software driver prepacks on the cores that compile, in the memory that its compiler needs.
  const bool overlaps = device.description.type != VKD_DEVICE_SOFTWARE;
  if (!overlaps) finish();
  if (!std::exchange(has_constants_, true)) residents_.load(device, stream, file, progress);
  if (overlaps) finish();
}

std::vector<Launch> Kernels::launches(Delegate& delegate, const std::vector<Span>& arguments,
                                      const std::vector<Number>& scalars,
                                      const std::vector<Number>& choosing) {
  std::vector<Launch> all =
      delegate.launches(arguments, scalars, choosing, pipelines_, residents_, stream.status());
  Pipelines::Keys lacking;
  for (const Launch& launch : all) {
    if (!*launch.pipeline->handle) lacking.insert(launch.pipeline->key);
  }
  Progress unreported(nullptr, nullptr);
  if (!lacking.empty()) pipelines_.build(lacking, unreported);
  return all;
}

std::vector<double> Kernels::time_each(const std::vector<Launch>& launches) {
  const Timestamps clock(device, launches.size() + 1);
  Recording recording(device);
  const Stream::Guard guard{stream};
  recording.record({}, {}, launches, &clock);
  stream.enqueue(recording);
  stream.finish();
  return clock.intervals();
}

}  // namespace vkd
