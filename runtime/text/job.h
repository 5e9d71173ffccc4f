// A generation or transcription that is under way.
#pragma once

#include "methods.h"
#include "vkdelegate_text.h"

namespace vkd::language {

// vkd_text_piece has the meaning of each field.
struct Piece {
  std::string text;
  vkd_text_finish finish = VKD_TEXT_UNFINISHED;
  Token token = -1;
  size_t read_tokens = 0, dropped_messages = 0;
  double start = 0, end = 0;
  std::string language;
};

class Job {
 public:
  virtual ~Job() = default;
  virtual Piece next() = 0;
};

}  // namespace vkd::language
