// What the fuzzers run. Each aborts on a fault, and else says how its input was refused: "" if not.
#pragma once

#include <string>
#include <string_view>

namespace vkd {

// Loads a .vkd file without its checksums, and runs it on the null driver.
std::string fuzz_program(std::string_view file);
// Reads a .npy file, and checks that it equals what it gives when it is written and read again.
std::string fuzz_npy(std::string_view file);
// Takes a line that describes a text, and then a saved conversation, which it also tokenizes.
std::string fuzz_text(std::string_view lines);
// Such lines with one value of their JSON changed; nothing if they are no JSON.
std::string with_a_value_changed(std::string_view lines, unsigned seed,
                                 void (*mutate)(std::string&));

[[noreturn]] void give_up(const std::string& fault);

}  // namespace vkd
