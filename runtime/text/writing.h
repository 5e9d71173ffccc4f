// Generates text, a token at a time.
#pragma once

#include "model.h"

namespace vkd::language {

vkd_text_options default_options(const Model& model);

std::unique_ptr<Job> complete(Model& model, std::string_view prompt,
                              const vkd_text_options& options);
// Adds the answer to the conversation, which must outlive the job.
std::unique_ptr<Job> reply(Model& model, Conversation& conversation,
                           const vkd_text_options& options);

}  // namespace vkd::language
