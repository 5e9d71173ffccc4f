// Finds a target that builds and gives right results on the device, and remembers which do not.
#pragma once

#include "choose/memo.h"
#include "execute/kernels.h"

namespace vkd {

// What a module keeps. The device is opened anew if a target loses it.
struct Chosen {
  std::optional<Device> device;
  std::optional<Kernels> kernels;
  vkd_verdict verdict = VKD_UNCHECKED;
};

class Chooser {
 public:
  // `chosen` has its device. A `wanted` target is the only one that may be taken.
  Chooser(const schema::Program& program, File& file, Chosen& chosen, Progress& progress,
          std::string wanted, bool checks);

  // Builds the best target that is not found to be wrong, with what tuning has remembered.
  void settle();

  // The rest is for tuning.
  // Sets the kernels to this target where it fits, without building them.
  void choose(const std::string& target);
  // Runs `work`, which builds and checks, and notes under `name` how that went. If it fails for a
  // fault of the driver, the kernels are gone, and the result is the failure. `work` may change the
  // name to blame.
  std::optional<Error> attempt(std::string name, const std::function<void(std::string&)>& work);
  bool is_sound(const std::string& name) { return standing(name) == kSound; }
  void build_and_check(std::string& suspect);
  // The record of which target's kernels replace a shader of the chosen one.
  std::string donor_record(uint64_t shader) const;
  Donors remembered_donors();

  const std::string wanted;
  File& file;
  Chosen& chosen;
  Progress& progress;
  Memo memo;

 private:
  // From good to bad. A target that has crashed once may have been innocent: the process may have
  // been killed. The values are in files.
  enum Standing : uint64_t { kSound, kFailed, kCrashed, kCrashedTwice, kUnderWay = 8 };

  uint64_t standing(const std::string& name);
  bool choose(const TargetChoice& choice);
  std::string passed_record() const;
  void reopen();

  const schema::Program& program_;
  const bool checks_;
  TargetChoice choice_;
};

}  // namespace vkd
