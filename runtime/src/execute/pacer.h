// Keeps submissions within a time, by what it has measured on the device. A dispatch that would
// take longer is cut into ranges of its workgroups.
#pragma once

#include "execute/kernels.h"

namespace vkd {

class Pacer {
 public:
  explicit Pacer(Kernels& kernels);

  bool is_on() const { return seconds_ > 0; }
  // Whether it has seen each of these pipelines with about as much work.
  bool knows(const std::vector<Launch>& launches) const;
  // Runs the launches to their end, in parts that start small and grow, and notes their times.
  void run_measuring(const std::vector<Launch>& launches);
  // The same work in parts that have their shares of a submission. It must know the launches.
  std::vector<Launch> cut(const std::vector<Launch>& launches) const;

 private:
  using Key = std::pair<const Pipeline*, int>;

  static Key key_of(const Launch& launch);
  void run_measuring(const Launch& launch);
  double time(const Launch& part);

  Kernels& kernels_;
  const double seconds_;  // that a submission is planned to take
  std::map<Key, double> seconds_per_work_;
};

// About `count` of the launch's workgroups from `first` on: the grid's limits may change that.
Launch part_of(const Launch& launch, uint64_t first, double count);

}  // namespace vkd
