#include "choose/chooser.h"

#include <algorithm>
#include <cmath>

#include "choose/trials.h"

namespace vkd {

Chooser::Chooser(const schema::Program& program, File& source, Chosen& result, Progress& reporter,
                 std::string target, bool checks)
    : wanted(std::move(target)),
      file(source),
      chosen(result),
      progress(reporter),
      memo(*result.device, source.checksum()),
      program_(program),
      checks_(checks) {
  choice_.wanted = wanted;
  choice_.seconds = [this](std::string_view name) {
    const uint64_t nanoseconds = memo.get(Topic::kNanoseconds, name);
    return nanoseconds ? static_cast<double>(nanoseconds) * 1e-9 : INFINITY;
  };
  if (checks) memo.claim();
}

bool Chooser::choose(const TargetChoice& choice) {
  chosen.kernels.emplace(program_, *chosen.device, file, choice);
  return chosen.kernels->is_complete();
}

void Chooser::choose(const std::string& target) {
  choose({wanted, {}, [&](std::string_view name) { return name == target ? 0.0 : 1.0; }});
}

std::string Chooser::passed_record() const {
  std::string names;
  for (const std::string& name : chosen.kernels->targets()) list_item(names, name);
  return names;
}

std::string Chooser::donor_record(uint64_t shader) const {
  return concat(passed_record(), " ", shader);
}

Donors Chooser::remembered_donors() {
  return [this](uint64_t shader, std::string_view donor) {
    return memo.get(Topic::kDonor, donor_record(shader)) == hash_of(donor);
  };
}

uint64_t Chooser::standing(const std::string& name) {
  const uint64_t value = memo.get(Topic::kStanding, name), before = value & ~kUnderWay;
  // Without the lock, the mark may be that of a load that is still alive.
  if (value == before || !memo.owns()) return before;
  const uint64_t now = before >= kCrashed ? kCrashedTwice : kCrashed;
  memo.set(Topic::kStanding, name, now);
  chosen.device->warn(concat("an earlier load ended while it checked target '", name, "' on ",
                             chosen.device->description.name, ", so that target is avoided"));
  return now;
}

void Chooser::build_and_check(std::string& suspect) {
  chosen.kernels->build(file, progress, true);
  check_results(*chosen.kernels, file, progress, suspect);
  memo.set(Topic::kPassed, passed_record(), 1);
}

void Chooser::reopen() {
  std::shared_ptr<Instance> instance = chosen.device->instance();
  const size_t index = chosen.device->index();
  DeviceSettings settings = chosen.device->settings;
  chosen.device->retire();
  chosen.device.emplace(std::move(instance), index, std::move(settings));
}

std::optional<Error> Chooser::attempt(std::string name,
                                      const std::function<void(std::string&)>& work) {
  const uint64_t before = standing(name);
  std::string suspect = name;
  std::optional<Error> failure;
  uint64_t after = kSound;
  bool is_lost = false;
  memo.set(Topic::kStanding, name, before | kUnderWay);
  try {
    work(suspect);
  } catch (const Defect& error) {
    failure = error;
    after = error.status == VKD_OUT_OF_MEMORY ? before : kFailed;  // that may pass
  } catch (const DeviceLost& error) {
    failure = error;
    is_lost = true;
    // Another module may have lost a device that was open before.
    after = chosen.device->was_open() ? before : before >= kCrashed ? kCrashedTwice : kCrashed;
  } catch (...) {
    memo.set(Topic::kStanding, name, before);
    throw;
  }
  if (failure) chosen.kernels.reset();
  memo.set(Topic::kStanding, name, suspect == name ? after : before);
  if (!failure) return {};
  memo.set(Topic::kStanding, suspect, after);
  const std::string message = concat("target '", suspect, "': ", failure->what());
  if (is_lost && chosen.device->is_borrowed()) throw DeviceLost(message);
  if (!is_lost || !chosen.device->was_open()) {
    choice_.excluded.insert(suspect);
    chosen.device->warn(concat(chosen.device->description.name, " fails with ", message));
  }
  if (is_lost) reopen();
  return Error(failure->status, message);
}

void Chooser::settle() {
  const auto build = [&] {
    chosen.kernels->substitute(remembered_donors());
    chosen.kernels->build(file, progress, chosen.device->settings.precompiles);
  };
  if (!checks_ || program_.partitions()->size() == 0) {
    choose(choice_);
    try {
      return build();
    } catch (const Defect& error) {
      fail(error.status, error.what(), "; another target may work (VKD_TARGET picks one)");
    }
  }
  Error last(VKD_UNSUPPORTED, "it has crashed the driver twice");
  // Those that are known to fail are a last resort.
  for (const uint64_t worst : {kSound, kCrashed}) {
    std::set<std::string, std::less<>> avoided;
    for (;;) {
      TargetChoice choice = choice_;
      choice.excluded.insert(avoided.begin(), avoided.end());
      if (!choose(choice)) break;
      const std::vector<std::string> names = chosen.kernels->targets();
      const size_t count = avoided.size();
      for (const std::string& name : names) {
        if (standing(name) > worst) avoided.insert(name);
      }
      if (avoided.size() != count) continue;
      const bool has_passed = worst == kSound && memo.get(Topic::kPassed, passed_record());
      const bool can_tell = has_trials(*chosen.kernels);
      chosen.verdict = !can_tell ? VKD_UNCHECKED : has_passed ? VKD_PASSED_EARLIER : VKD_PASSED;
      if (has_passed) return build();
      const std::optional<Error> failure = attempt(names[0], [&](std::string& suspect) {
        chosen.kernels->substitute(remembered_donors());
        build_and_check(suspect);
      });
      if (!failure) return;
      last = *failure;
    }
  }
  fail(last.status, wanted.empty() ? "no target of the program" : concat("target '", wanted, "'"),
       wanted.empty() ? " passes" : " does not pass", " the self-check on ",
       chosen.device->description.name, " (", last.what(),
       "); a newer driver may, and VKD_SELF_CHECK=0 skips the check");
}

}  // namespace vkd
