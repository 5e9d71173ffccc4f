#include "report.h"

#include <algorithm>
#include <cstdio>
#include <map>

namespace vkd::runner {
namespace {

void add_to(DispatchTime& sum, const DispatchTime& time) {
  sum.seconds += time.seconds;
  sum.operations += time.operations;
  sum.nbytes += time.nbytes;
  sum.count += time.count;
}

}  // namespace

Timing summarize(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  const size_t count = seconds.size();
  return {count, (seconds[(count - 1) / 2] + seconds[count / 2]) / 2, seconds.front(),
          seconds.back()};
}

void print_timing(double load, double first, const Timing& repeats) {
  std::printf("load %.3f ms, first run %.3f ms\n", load * 1e3, first * 1e3);
  std::printf("%zu more: median %.3f ms, least %.3f ms, most %.3f ms\n", repeats.count,
              repeats.median * 1e3, repeats.least * 1e3, repeats.most * 1e3);
}

void print_profile(const std::vector<DispatchTime>& times) {
  DispatchTime whole{"in all"};
  std::vector<DispatchTime> rows;
  std::map<std::string, size_t> places;
  for (const DispatchTime& time : times) {
    const auto [place, is_new] = places.emplace(time.label, rows.size());
    if (is_new) rows.push_back({time.label});
    add_to(rows[place->second], time);
    add_to(whole, time);
  }
  std::sort(rows.begin(), rows.end(),
            [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  rows.push_back(whole);
  std::printf("%9s %6s %6s %9s %9s  operator\n", "ms", "share", "count", "GFLOP/s", "GB/s");
  for (const DispatchTime& row : rows) {
    const double nanoseconds = std::max(row.seconds * 1e9, 1.0);
    std::printf("%9.3f %5.1f%% %6zu %9.1f %9.1f  %s\n", row.seconds * 1e3,
                100 * row.seconds / std::max(whole.seconds, 1e-9), row.count,
                row.operations / nanoseconds, row.nbytes / nanoseconds, row.label.c_str());
  }
}

}  // namespace vkd::runner
