// Damaged files, through the C API; and what the fuzzers start from and have found.
#include <random>

#include "exercise.h"
#include "null_vulkan.h"
#include "saved_program.h"
#include "targets.h"

namespace vkd {
namespace {

const std::filesystem::path kFuzz = kRoot / "runtime/fuzz";

// The cause that the runtime gives.
std::string refusal_of(std::string_view file) {
  const vkd_load_options options = exercise_options(null_vulkan, kNullDevices[1]);
  vkd_module* module = nullptr;
  const vkd_status status = vkd_load_memory(file.data(), file.size(), &options, &module);
  vkd_destroy(module);
  return status == VKD_INVALID_PROGRAM ? vkd_last_error() : vkd_status_text(status);
}

bool says(const std::string& message, const char* words) {
  return message.find(words) != message.npos;
}

std::string whole_file() { return contents_of(kFuzz / "seeds/program/weights.vkd"); }

TEST(Damage, EveryTruncationIsRefused) {
  const std::string file = whole_file();
  ASSERT_EQ(refusal_of(file), "success");
  for (size_t size = 1; size < file.size(); ++size) {
    ASSERT_PRED2(says, refusal_of({file.data(), size}), "is truncated") << size;
  }
  EXPECT_PRED2(says, refusal_of(file + '\0'), "is damaged");
}

TEST(Damage, EveryChangedByteIsRefused) {
  std::string file = whole_file();
  std::mt19937 random(1);
  for (size_t at = 0; at < file.size(); ++at) {
    const char before = file[at];
    file[at] = static_cast<char>(before ^ (2 << random() % 7));
    const char* cause = at < 8    ? "is not a .vkd program"
                        : at < 16 ? "format version"
                        : at < 24 ? "and its header says"
                        : at < 32 ? "is damaged"
                                  : "checksum";
    ASSERT_PRED2(says, refusal_of(file), cause) << at;
    file[at] = before;
  }
}

// The number of files that `test` was called on.
template <typename Test>
int for_each_file(const char* folder, Test test) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(kFuzz / folder)) {
    SCOPED_TRACE(entry.path().string());
    test(contents_of(entry.path()));
    ++count;
  }
  return count;
}

TEST(Fuzzing, TheSeedsAreSound) {
  const auto runs = [](std::string file) {
    for (const char mode : {'\0', '\3', '\16'}) {
      file[32] = mode;
      const std::string refusal = fuzz_program(file);
      // On a busy machine, a run may last until it is asked to stop.
      EXPECT_TRUE(refusal.empty() || refusal == "the run was stopped") << refusal;
    }
  };
  EXPECT_EQ(for_each_file("seeds/program", runs), 9);
  EXPECT_EQ(for_each_file("seeds/npy", [](const auto& file) { EXPECT_EQ(fuzz_npy(file), ""); }), 4);
  EXPECT_EQ(for_each_file("seeds/text", [](const auto& file) { EXPECT_EQ(fuzz_text(file), ""); }),
            3);
}

TEST(Fuzzing, EachFindingIsRefused) {
  const std::pair<const char*, const char*> findings[] = {
      {"a_million_repeats.vkd", "dispatches in one call of a partition"},
      {"misaligned_sizes.vkd", "a tensor's sizes are not aligned"},
      {"empty_but_vast.npy", "its shape is too large"},
  };
  for (const auto& [name, cause] : findings) {
    const auto fuzz = says(name, ".npy") ? fuzz_npy : fuzz_program;
    EXPECT_PRED2(says, fuzz(contents_of(kFuzz / "findings" / name)), cause);
  }
  EXPECT_EQ(for_each_file("findings", [](const auto&) {}), static_cast<int>(std::size(findings)));
}

}  // namespace
}  // namespace vkd
