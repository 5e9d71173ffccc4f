#include "execute/kernels.h"

#include <algorithm>

#include "execute/memories.h"

namespace vkd {

Kernels::Kernels(const schema::Program& program, Device& opened, File& file,
                 const TargetChoice& choice)
    : device(opened),
      stream(opened),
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

void Kernels::build(File& file, Progress& progress) {
  stream.begin(progress.interruption());
  for (const auto& delegate : delegates) delegate->prepare(pipelines_, residents_, file);
  if (!has_constants_) require_room(device, residents_.nbytes() + reserved_bytes_);
  progress.begin_stage(0.6);
  pipelines_.build(progress);
  if (!std::exchange(has_constants_, true)) residents_.load(device, stream, file, progress);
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
