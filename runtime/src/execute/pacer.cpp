#include "execute/pacer.h"

#include <algorithm>
#include <cmath>

namespace vkd {
namespace {

// A device slows down when it is warm, or shares its time.
constexpr double kHeadroom = 0.6;
constexpr double kFirstPart = 1.0 / 256, kGrowth = 8, kMostParts = 1024;

double work_of(const Launch& launch) {
  return std::max({1.0, launch.cost, static_cast<double>(launch.nbytes())});
}

}  // namespace

// A shader's workgroup is `y * width + x`, and the width is that of the part. So a part that starts
// beyond one axis is one row of a grid of its own width, where it may start at any column.
Launch part_of(const Launch& launch, uint64_t first, double count) {
  constexpr uint64_t kAxis = 65535;
  const uint64_t all = launch.workgroups();
  if (all > kAxis / 2 * (kAxis - 1)) return launch;
  auto width = static_cast<uint64_t>(std::clamp(count, 1.0, static_cast<double>(all - first)));
  if (width == all) return launch;
  Launch part = launch;
  if (all <= kAxis) {
    part.first = {static_cast<uint32_t>(first), 0};
  } else {
    width = std::clamp(width, (all + kAxis - 2) / (kAxis - 1), kAxis / 2);
    part.first = {static_cast<uint32_t>(first % width), static_cast<uint32_t>(first / width)};
  }
  part.grid = {static_cast<uint32_t>(width), 1};
  part.share *= static_cast<double>(width) / static_cast<double>(all);
  return part;
}

Pacer::Pacer(Kernels& kernels)
    : kernels_(kernels), seconds_(kernels.device.settings.max_submission_ms / 1000 * kHeadroom) {}

Pacer::Key Pacer::key_of(const Launch& launch) {
  return {launch.pipeline, std::ilogb(work_of(launch)) / 2};
}

bool Pacer::knows(const std::vector<Launch>& launches) const {
  const auto is_known = [&](const Launch& each) { return seconds_per_work_.count(key_of(each)); };
  return std::all_of(launches.begin(), launches.end(), is_known);
}

double Pacer::time(const Launch& part) {
  if (kernels_.device.physical.timestamp_bits != 0) return kernels_.time_each({part})[0];
  Recording recording(kernels_.device);
  const Stream::Guard guard{kernels_.stream};
  recording.record({}, {}, {part});
  kernels_.stream.enqueue(recording);
  const Clock::time_point start = Clock::now();
  kernels_.stream.finish();
  return seconds_since(start);
}

void Pacer::run_measuring(const std::vector<Launch>& launches) {
  kernels_.stream.finish();
  for (const Launch& launch : launches) run_measuring(launch);
}

void Pacer::run_measuring(const Launch& launch) {
  const auto all = static_cast<double>(launch.workgroups());
  double count = all * kFirstPart, seconds = 0, timed = 0;
  if (const auto known = seconds_per_work_.find(key_of(launch)); known != seconds_per_work_.end()) {
    count = all * seconds_ / (known->second * work_of(launch));
  }
  for (uint64_t first = 0, parts = 0; first < launch.workgroups(); ++parts) {
    const Launch part = part_of(launch, first, std::max(count, all / kMostParts));
    const auto done = static_cast<double>(part.workgroups());
    const double taken = std::max(time(part), 1e-7);
    // A driver may compile a shader when it first runs, so the first part counts only alone.
    if (parts == 1) seconds = timed = 0;
    seconds += taken;
    timed += done;
    first += part.workgroups();
    count = done * std::min(kGrowth, seconds_ / taken);
  }
  seconds_per_work_[key_of(launch)] = seconds / timed * all / work_of(launch);
}

std::vector<Launch> Pacer::cut(const std::vector<Launch>& launches) const {
  std::vector<Launch> parts;
  for (Launch launch : launches) {
    const double seconds = seconds_per_work_.at(key_of(launch)) * work_of(launch);
    launch.share = std::max(launch.share, seconds / seconds_);
    const double pieces = std::min(std::ceil(seconds / seconds_), kMostParts);
    const double count = std::ceil(static_cast<double>(launch.workgroups()) / pieces);
    for (uint64_t first = 0; first < launch.workgroups(); first += parts.back().workgroups()) {
      parts.push_back(part_of(launch, first, count));
    }
  }
  return parts;
}

}  // namespace vkd
