// Transcribes sound of any length with Whisper, a window at a time.
#pragma once

#include "model.h"
#include "sound.h"

namespace vkd::language {

std::unique_ptr<Job> transcribe(Model& model, const Recording& sound,
                                const vkd_text_options& options);

}  // namespace vkd::language
