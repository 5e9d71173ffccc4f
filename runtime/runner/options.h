// The command line of vkd-run.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "comparison.h"

namespace vkd::runner {

extern const char kUsage[];

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  std::optional<std::string> model, output_dir, device, target;
  std::string method = "forward";
  std::vector<std::string> inputs, expected;
  Tolerance tolerance;
  int repeats = 0;
  bool profile = false, help = false, version = false, list_devices = false;
};

// `words` are UTF-8, and lack the program's name.
Options parse_options(const std::vector<std::string>& words);

}  // namespace vkd::runner
