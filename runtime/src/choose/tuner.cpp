#include "choose/tuner.h"

#include <algorithm>
#include <cmath>

#include "choose/trials.h"

namespace vkd {
namespace {

// Against noise: what a target, and a single kernel, must take of the time of what they replace.
constexpr double kTargetMargin = 0.97, kKernelMargin = 0.9;

uint64_t at_least_one(double amount) { return static_cast<uint64_t>(std::max(amount, 1.0)); }

class Tuner {
 public:
  Tuner(Chooser& chooser, double seconds)
      : chooser_(chooser), memo_(chooser.memo), file_(chooser.file), budget_(seconds) {
    const schema::Delegate& first = kernels().delegates[0]->table();
    for (const auto* each : fitting_variants(*first.variants(), kernels().device.description, "")) {
      names_.push_back(each->target()->str());
    }
  }

  void run() {
    if (chooser_.wanted.empty()) compare_targets();
    settle();
    if (kernels().device.physical.timestamp_bits != 0) compare_kernels();
    settle();
  }

 private:
  Kernels& kernels() { return *chooser_.chosen.kernels; }
  double seconds_left() const { return budget_ - seconds_since(start_); }
  double seconds_of(const std::string& name) const {
    const uint64_t nanoseconds = memo_.get(Topic::kNanoseconds, name);
    return nanoseconds ? static_cast<double>(nanoseconds) * 1e-9 : INFINITY;
  }

  void settle() {
    if (!is_settled_) chooser_.settle();
    is_settled_ = true;
  }

  // Unless `name` is known to fail, or to need more time than is left. Gives whether it was done.
  bool try_in_time(const std::string& name, const std::function<void(std::string&)>& work) {
    const double milliseconds = seconds_left() * 1000;
    const auto too_few = static_cast<double>(memo_.get(Topic::kRanOutOfTime, name));
    if (milliseconds <= 1.25 * too_few || !chooser_.is_sound(name)) return false;
    bool is_done = false;
    chooser_.progress.allow(seconds_left());
    try {
      is_done = !chooser_.attempt(name, work);
    } catch (const OutOfTime&) {
      memo_.set(Topic::kRanOutOfTime, name, at_least_one(milliseconds));
    } catch (const Error& error) {
      if (error.status != VKD_OUT_OF_MEMORY) throw;
    }
    chooser_.progress.allow({});
    is_settled_ &= is_done;
    return is_done;
  }

  void compare_targets() {
    const std::string usual = kernels().targets()[0];
    if (std::isinf(seconds_of(usual))) {
      const double seconds = time_trials(kernels(), file_, INFINITY) * kTargetMargin;
      memo_.set(Topic::kNanoseconds, usual, at_least_one(seconds * 1e9));
    }
    double best = seconds_of(usual);
    for (const std::string& name : names_) {
      if (!std::isinf(seconds_of(name))) continue;
      try_in_time(name, [&](std::string& suspect) {
        is_settled_ = false;
        chooser_.choose(name);
        chooser_.build_and_check(suspect);
        const double seconds = time_trials(kernels(), file_, best);
        memo_.set(Topic::kNanoseconds, name, at_least_one(seconds * 1e9));
        is_settled_ = seconds < best;
        best = std::min(best, seconds);
      });
    }
  }

  void compare_kernels() {
    const std::string own = kernels().targets()[0];
    std::stable_sort(names_.begin(), names_.end(), [&](const auto& one, const auto& other) {
      return seconds_of(one) < seconds_of(other);
    });
    for (const std::string& donor : names_) {
      const std::string name = concat(own, "' with kernels of '", donor);
      if (donor == own || memo_.get(Topic::kWasCompared, name) || !chooser_.is_sound(donor)) {
        continue;
      }
      if (seconds_left() <= 0) return;
      settle();
      if (kernels().targets()[0] != own) return;
      if (try_in_time(name, [&](std::string& suspect) { borrow_from(donor, suspect); })) {
        memo_.set(Topic::kWasCompared, name, 1);
      }
    }
  }

  // Takes those of the donor's kernels that are faster, if the whole then is right and faster too.
  void borrow_from(const std::string& donor, std::string& suspect) {
    const Donors earlier = chooser_.remembered_donors();
    std::set<uint64_t> offered, taken;
    kernels().substitute([&](uint64_t shader, std::string_view name) {
      if (name == donor) offered.insert(shader);
      return name == donor;
    });
    std::map<uint64_t, double> theirs;
    if (!offered.empty()) {
      chooser_.build_and_check(suspect);
      theirs = time_shaders(kernels(), file_);
    }
    kernels().substitute(earlier);
    if (offered.empty()) return;
    for (const auto& [shader, seconds] : time_shaders(kernels(), file_)) {
      if (offered.count(shader) && theirs[shader] < seconds * kKernelMargin) taken.insert(shader);
    }
    if (taken.empty()) return;
    const double before = time_trials(kernels(), file_, INFINITY);
    kernels().substitute([&](uint64_t shader, std::string_view name) {
      return taken.count(shader) ? name == donor : earlier(shader, name);
    });
    chooser_.build_and_check(suspect);
    if (time_trials(kernels(), file_, before) >= before) return kernels().substitute(earlier);
    for (const uint64_t shader : taken) {
      memo_.set(Topic::kDonor, chooser_.donor_record(shader), hash_of(donor));
    }
  }

  Chooser& chooser_;
  Memo& memo_;
  File& file_;
  const double budget_;
  const Clock::time_point start_ = Clock::now();
  std::vector<std::string> names_;  // of the targets that fit
  bool is_settled_ = true;          // whether the kernels are those that a load would now take
};

}  // namespace

void tune(Chooser& chooser, double seconds) {
  if (has_trials(*chooser.chosen.kernels)) return Tuner(chooser, seconds).run();
  chooser.chosen.device->warn(
      "the program cannot be tuned, since it has no self-check; export it again, with one");
}

}  // namespace vkd
