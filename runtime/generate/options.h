// The command line of vkd-generate.
#pragma once

#include <optional>

#include "command_line.h"
#include "vkdelegate_text.h"

namespace vkd::generate {

extern const char kUsage[];

struct Options {
  // The model's own settings, with the flags in their place. It points into these options.
  vkd_text_options over(vkd_text_options defaults);

  std::optional<std::string> model, device, target;
  std::optional<std::string> prompt, prompt_file, system, conversation, variables, audio, language;
  std::vector<std::string> images, stops;
  std::optional<int> max_new_tokens, top_k, keep;
  std::optional<double> temperature, top_p, min_p, repetition_penalty;
  std::optional<uint64_t> seed;
  bool chat = false, embed = false, special = false, translate = false, timestamps = false;
  bool help = false, version = false;

 private:
  std::vector<const char*> stop_pointers_;
};

Options parse_options(runner::Words words);

}  // namespace vkd::generate
