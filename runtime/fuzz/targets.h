// What the fuzzers run. Each aborts on a fault, and else says how its input was refused: "" if not.
#pragma once

#include <string>
#include <string_view>

namespace vkd {

// Loads a .vkd file without its checksums, and runs it on the null driver.
std::string fuzz_program(std::string_view file);
// Reads a .npy file, and checks that it equals what it gives when it is written and read again.
std::string fuzz_npy(std::string_view file);

}  // namespace vkd
