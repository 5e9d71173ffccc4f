// Regular expressions, by PCRE2.
#pragma once

#include <memory>
#include <string>
#include <vector>

struct pcre2_real_code_8;

namespace vkd::language {

struct Stretch {
  size_t start, end;
  bool is_match;
};

class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  // The matches in UTF-8 text, and what lies between them. None is empty.
  std::vector<Stretch> divide(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace vkd::language
