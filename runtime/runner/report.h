// Prints timings and profiles.
#pragma once

#include <string>
#include <vector>

namespace vkd::runner {

struct DispatchTime {
  std::string label;
  double seconds = 0, operations = 0, nbytes = 0;
  size_t count = 0;
};

// All in seconds. `repeats` is not empty.
void print_timing(double load, double first, std::vector<double> repeats);
// A row for each label, the slowest first.
void print_profile(const std::vector<DispatchTime>& times);

}  // namespace vkd::runner
