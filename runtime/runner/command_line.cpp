#include "command_line.h"

#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#ifdef __GLIBC__
#include <malloc.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

namespace vkd::runner {

std::string Words::value() {
  const std::string& given = word();
  if (const size_t equals = given.find('='); equals != given.npos) return given.substr(equals + 1);
  if (!next()) throw UsageError(given + " needs a value");
  return word();
}

double number_in(const std::string& text) {
  char* end;
  const double value = std::strtod(text.c_str(), &end);
  return text.empty() || *end ? NAN : value;
}

uint64_t seed_in(const std::string& text) {
  uint64_t seed = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, seed);
  if (error == std::errc() && stop == end) return seed;
  throw UsageError("--seed needs a whole number from 0 to 2^64 - 1, not '" + text + "'");
}

int count_in(const std::string& flag, const std::string& text, int least) {
  const double value = number_in(text);
  if (value >= least && value <= 1e8 && value == std::floor(value)) return static_cast<int>(value);
  throw UsageError(flag + " needs a whole number from " + std::to_string(least) +
                   " to 100000000, not '" + text + "'");
}

int run_command(const char* name, int argc, Letter** argv, int (*command)(Words)) {
#ifdef __GLIBC__
  // Unless this is set, glibc raises it, and each thread that has compiled keeps tens of megabytes.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
#elif defined(_WIN32)
  SetConsoleCP(CP_UTF8);
  SetConsoleOutputCP(CP_UTF8);
#endif
  try {
    std::vector<std::string> words;
    for (int i = 1; i < argc; ++i) words.push_back(std::filesystem::path(argv[i]).u8string());
    return command(Words(std::move(words)));
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s: %s; see --help\n", name, error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "%s: out of host memory\n", name);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
  }
  return 1;
}

}  // namespace vkd::runner
