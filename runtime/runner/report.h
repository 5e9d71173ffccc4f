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

struct Timing {
  size_t count;
  double median, least, most;
};

// `seconds` is not empty.
Timing summarize(std::vector<double> seconds);
// All in seconds.
void print_timing(double load, double first, const Timing& repeats);
// A row for each label, the slowest first.
void print_profile(const std::vector<DispatchTime>& times);

}  // namespace vkd::runner
