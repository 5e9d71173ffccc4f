// Ends a text before the first stop string, without ever showing the start of one.
#pragma once

#include <string>
#include <vector>

namespace vkd::language {

class Stops {
 public:
  explicit Stops(std::vector<std::string> strings) : strings_(std::move(strings)) {}

  // What can be shown once this has been written too.
  std::string add(std::string_view text, bool is_last);
  bool has_stopped() const { return has_stopped_; }

 private:
  std::vector<std::string> strings_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace vkd::language
