// The command line of vkd-run.
#pragma once

#include <optional>

#include "command_line.h"
#include "comparison.h"

namespace vkd::runner {

extern const char kUsage[];

struct Options {
  // Within which two targets, or two runs, count as equal. Targets sum in different orders, and
  // some in 16 bits.
  Tolerance agreement() const { return tolerance.value_or(Tolerance{0, 1e-6, 1e-2}); }
  bool only_tunes() const {
    return tune && inputs.empty() && !output_dir && expected.empty() && !repeats && !profile;
  }
  bool makes_up_inputs() const { return report && inputs.empty() && expected.empty(); }

  std::optional<std::string> model, output_dir, device, target, report;
  std::string method = "forward";
  std::vector<std::string> inputs, expected;
  std::optional<Tolerance> tolerance;
  std::optional<uint64_t> seed;
  int repeats = 0;
  int patience = 120;       // seconds for one step of a report
  double tune_seconds = 0;  // 0 for the runtime's default
  double max_submission_ms = 0;
  bool sequence = false, named = false;
  bool tune = false, profile = false, help = false, version = false, list_devices = false;
};

Options parse_options(Words words);

}  // namespace vkd::runner
