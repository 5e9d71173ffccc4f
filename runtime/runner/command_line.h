// What the runners' command lines have in common.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace vkd::runner {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Goes through UTF-8 words, in which a value follows its flag after a space or "=".
class Words {
 public:
  explicit Words(std::vector<std::string> words) : words_(std::move(words)) {}

  bool next() { return ++at_ < words_.size(); }
  const std::string& word() const { return words_[at_]; }
  std::string flag() const { return word().substr(0, word().find('=')); }
  std::string value();

 private:
  std::vector<std::string> words_;
  size_t at_ = SIZE_MAX;
};

// NaN if the text is no number.
double number_in(const std::string& text);
uint64_t seed_in(const std::string& text);
int count_in(const std::string& flag, const std::string& text, int least = 1);

#ifdef _WIN32
// main() would get its arguments in the ANSI code page, which lacks most letters.
#define VKD_MAIN wmain
using Letter = wchar_t;
#else
#define VKD_MAIN main
using Letter = char;
#endif

// Gives the command's exit code. After a message, it gives 1 for a failure and 2 for a wrong
// command line.
int run_command(const char* name, int argc, Letter** argv, int (*command)(Words));

}  // namespace vkd::runner
