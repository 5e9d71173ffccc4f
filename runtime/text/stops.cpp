#include "stops.h"

#include <algorithm>

#include "unicode.h"

namespace vkd::language {

std::string Stops::add(std::string_view text, bool is_last) {
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string& stop : strings_) end = std::min(end, held_.find(stop));
  has_stopped_ = end != std::string::npos;
  const auto may_start_one = [&](size_t at) {
    const std::string_view rest = std::string_view(held_).substr(at);
    return std::any_of(strings_.begin(), strings_.end(),
                       [&](auto& s) { return starts_with(s, rest); });
  };
  if (!has_stopped_) {
    for (end = 0; end < held_.size() && (is_last || !may_start_one(end));) ++end;
  }
  std::string shown = held_.substr(0, end);
  held_.erase(0, end);
  return shown;
}

}  // namespace vkd::language
