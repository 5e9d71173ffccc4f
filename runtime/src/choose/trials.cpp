#include "choose/trials.h"

#include <algorithm>
#include <cmath>

#include "execute/staging.h"
#include "memory/tensors.h"

namespace vkd {
namespace {

// A time is the least of so many runs, or of as many as fit into these seconds.
constexpr int kTimedRuns = 15;
constexpr double kTimingSeconds = 0.3;

template <typename Run>
void repeat_for_timing(Run run) {
  const Clock::time_point start = Clock::now();
  for (int count = 1; run() && count < kTimedRuns; ++count) {
    if (count >= 2 && seconds_since(start) > kTimingSeconds) return;
  }
}

class Trial {
 public:
  Trial(Kernels& kernels, Delegate& delegate, const schema::Trial& table, File& file)
      : kernels_(kernels),
        stream_(kernels.stream),
        delegate_(delegate),
        table_(table),
        file_(file),
        values_(evaluate(*table.values())),
        staging_(kernels.device, stream_, 0),
        recording_(kernels.device),
        read_site_(kernels.device) {
    expect(values_.size() + 1 == delegate.table().variable_count() &&
               table.arguments()->size() == delegate.table().argument_count(),
           "a trial does not match its delegate");
    allocate();
  }

  // `seen` are the pipelines that have run already.
  void check(std::set<const Pipeline*>& seen) {
    check(launches(values_), seen);
    const std::vector<Number> choices = evaluate(*table_.choices());
    const size_t count = values_.size();
    expect(count ? choices.size() % count == 0 : choices.empty(), "a trial lacks a value");
    for (size_t at = 0; at < choices.size(); at += count) {
      kTrials.enforce(at / count);
      const std::vector<Launch> others = launches({&choices[at], &choices[at] + count});
      const auto is_new = [&](const Launch& launch) { return !seen.count(launch.pipeline); };
      if (std::any_of(others.begin(), others.end(), is_new)) check(others, seen);
    }
  }

  double time(double to_beat) {
    fill();
    recording_.record({}, {}, launches(values_));
    double least = INFINITY;
    repeat_for_timing([&] {
      const Clock::time_point start = Clock::now();
      stream_.enqueue(recording_);
      ignoring_faults([&] { stream_.finish(); });
      least = std::min(least, seconds_since(start));
      return least < 2 * to_beat;
    });
    return least;
  }

  void add_times(std::map<uint64_t, double>& by_shader) {
    fill();
    const std::vector<Launch> all = launches(values_);
    std::vector<double> least;
    repeat_for_timing([&] {
      ignoring_faults([&] {
        std::vector<double> seconds = kernels_.time_each(all);
        for (size_t i = 0; i < least.size(); ++i) seconds[i] = std::min(seconds[i], least[i]);
        least = seconds;
      });
      return true;
    });
    for (size_t i = 0; i < least.size(); ++i) by_shader[all[i].own_shader] += least[i];
  }

 private:
  std::vector<Number> evaluate(const flatbuffers::Vector<uint32_t>& scalars) const {
    std::vector<Number> numbers;
    for (const uint32_t scalar : scalars) {
      expect(delegate_.scalars().is_constant(scalar), "a trial's size is not a constant");
      numbers.push_back(delegate_.scalars().get(scalar));
    }
    return numbers;
  }

  void allocate() {
    const Tables<schema::Sample>& samples = *table_.arguments();
    std::vector<uint64_t> sizes;
    for (const schema::Sample* sample : samples) {
      kMemoryBytes.enforce(sample->nbytes());
      sizes.push_back(sample->shares() ? 0 : sample->nbytes());
    }
    arguments_ = blocks_.allocate(kernels_.device, sizes);
    for (uint32_t i = 0; i < samples.size(); ++i) {
      if (const uint32_t shared = samples[i]->shares()) {
        expect(shared <= i, "a trial's argument shares the memory of a later one");
        arguments_[i] = arguments_[shared - 1];
      }
    }
  }

  // What has no pattern becomes NaN, so that no earlier result can pass for a missing one.
  void fill() {
    for (uint32_t i = 0; i < arguments_.size(); ++i) {
      const schema::Sample& sample = *table_.arguments()->Get(i);
      std::vector<uint8_t> pattern(4096, 0xFF);
      if (sample.pattern() != 0) {
        kPatternBytes.enforce(file_.blob_size(sample.pattern()));
        pattern = file_.read_blob(sample.pattern());
        expect(sample.phase() < pattern.size(), "a trial starts outside its pattern");
        std::rotate(pattern.begin(), pattern.begin() + sample.phase(), pattern.end());
      }
      if (!sample.shares()) staging_.fill(arguments_[i], pattern);
    }
  }

  std::vector<Launch> launches(const std::vector<Number>& choosing) {
    return kernels_.launches(delegate_, arguments_, values_, choosing);
  }

  // Gives whether a shader reported one.
  template <typename Work>
  bool ignoring_faults(Work work) {
    try {
      work();
      return false;
    } catch (const Error& error) {
      if (error.status != VKD_INVALID_INPUT) throw;
      stream_.clear_status();
      return true;
    }
  }

  // Stops after each new pipeline and each tap, so that a failure has a name.
  void check(const std::vector<Launch>& all, std::set<const Pipeline*>& seen) {
    fill();
    std::map<uint32_t, const Launch*> last_of_tap;
    for (const Launch& launch : all) {
      for (const Tap& tap : launch.taps) last_of_tap[tap.number] = &launch;
    }
    std::vector<Launch> batch;
    for (const Launch& launch : all) {
      batch.push_back(launch);
      if (!seen.insert(launch.pipeline).second && launch.taps.empty() && &launch != &all.back()) {
        continue;
      }
      run(std::exchange(batch, {}));
      for (const Tap& tap : launch.taps) {
        expect(tap.number <= table_.taps()->size(), "a trial lacks a tap");
        if (last_of_tap[tap.number] != &launch) continue;
        compare(*table_.taps()->Get(tap.number - 1), tap.span, launch.label);
      }
    }
    for (uint32_t i = 0; i < arguments_.size(); ++i) {
      const schema::Digest* const digest = table_.arguments()->Get(i)->digest();
      if (digest) compare(*digest, arguments_[i], last_writer(all, arguments_[i]));
    }
  }

  static const char* last_writer(const std::vector<Launch>& all, const Span& span) {
    const char* label = "an output";
    for (const Launch& launch : all) {
      for (const Access& access : launch.accesses) {
        if (access.written && access.span.overlaps(span)) label = launch.label;
      }
    }
    return label;
  }

  void run(const std::vector<Launch>& batch) {
    recording_.record({}, {}, batch);
    stream_.enqueue(recording_);
    try {
      if (ignoring_faults([&] { stream_.finish(); }) && !table_.may_fault()) {
        throw Defect(VKD_UNSUPPORTED, concat("a fault was reported at or before the shader of ",
                                             batch.back().label));
      }
    } catch (const DeviceLost& error) {
      throw DeviceLost(concat(error.what(), ", at or before the shader of ", batch.back().label));
    }
  }

  void compare(const schema::Digest& digest, const Span& span, const char* label) {
    if (!digest.sums() || digest.sums()->size() == 0) return;
    expect(digest.dtype() <= schema::DType::Int64, "a digest has an unknown dtype");
    const uint64_t element = dtype_info(static_cast<int32_t>(digest.dtype())).nbytes;
    expect(digest.count() <= span.nbytes / element, "a digest is larger than its tensor");
    const Span part{span.buffer, span.offset, digest.count() * element};
    if (matches_digest(digest, staging_.read(part, read_site_))) return;
    throw Defect(VKD_UNSUPPORTED, concat("a result is wrong at or before the shader of ", label));
  }

  Kernels& kernels_;
  Stream& stream_;
  Delegate& delegate_;
  const schema::Trial& table_;
  File& file_;
  const std::vector<Number> values_;
  Blocks blocks_;
  std::vector<Span> arguments_;
  Staging staging_;
  Recording recording_, read_site_;
  Stream::Guard guard_{stream_};
};

// A trial whose sizes are beyond the device's limits is left out: those of a run may not be.
template <typename Work>
void each_trial(Kernels& kernels, Delegate& delegate, File& file, Work work) {
  if (!delegate.table().trials()) return;
  kTrials.enforce(delegate.table().trials()->size());
  for (const schema::Trial* table : *delegate.table().trials()) {
    try {
      Trial trial(kernels, delegate, *table, file);
      work(trial);
    } catch (const BeyondDevice&) {
    }
  }
}

}  // namespace

bool matches_digest(const schema::Digest& digest, const uint8_t* data) {
  const auto dtype = static_cast<int32_t>(digest.dtype());
  const size_t element = dtype_info(dtype).nbytes;
  std::vector<double> sums(digest.sums()->size());
  for (uint64_t first = 0, row = 0; first < digest.count(); first += sums.size(), ++row) {
    const double sign = static_cast<uint32_t>(row * row * 0x9E3779B1) >> 31 ? -1 : 1;
    for (size_t i = 0; i < std::min<uint64_t>(sums.size(), digest.count() - first); ++i) {
      const double value = read_number(dtype, data + (first + i) * element).as_real();
      if (std::isfinite(value)) sums[i] += sign * value;
    }
  }
  const auto is_near = [&](double sum, double expected) {
    return std::abs(sum - expected) <= digest.tolerance();
  };
  return std::equal(sums.begin(), sums.end(), digest.sums()->begin(), is_near);
}

bool has_trials(const Kernels& kernels) {
  return std::any_of(kernels.delegates.begin(), kernels.delegates.end(), [](const auto& each) {
    return each->table().trials() && each->table().trials()->size() != 0;
  });
}

void check_results(Kernels& kernels, File& file, Progress& progress, std::string& suspect) {
  progress.begin_stage(0.7);
  std::set<const Pipeline*> seen;
  size_t done = 0;
  for (const auto& delegate : kernels.delegates) {
    if (kernels.substitute_count() == 0) suspect = delegate->target();
    each_trial(kernels, *delegate, file, [&](Trial& trial) { trial.check(seen); });
    progress.reach(++done, kernels.delegates.size());
  }
}

double time_trials(Kernels& kernels, File& file, double to_beat) {
  double seconds = 0;
  for (const auto& delegate : kernels.delegates) {
    each_trial(kernels, *delegate, file, [&](Trial& trial) { seconds += trial.time(to_beat); });
  }
  return seconds;
}

std::map<uint64_t, double> time_shaders(Kernels& kernels, File& file) {
  std::map<uint64_t, double> seconds;
  for (const auto& delegate : kernels.delegates) {
    each_trial(kernels, *delegate, file, [&](Trial& trial) { trial.add_times(seconds); });
  }
  return seconds;
}

}  // namespace vkd
