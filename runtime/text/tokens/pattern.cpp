#include "tokens/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "error.h"

namespace vkd::language {
namespace {

std::string reason_for(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  const std::string whole = "(*LF)" + expression;
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(),
                            PCRE2_UTF | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
                            nullptr),
              pcre2_code_free);
  if (!code_) fail(VKD_UNSUPPORTED, "a regular expression cannot be used: ", reason_for(error));
}

std::vector<Stretch> Pattern::divide(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  std::vector<Stretch> stretches;
  for (size_t at = 0; at < text.size();) {
    // The first call checks all of the text.
    const uint32_t options = PCRE2_NOTEMPTY | (at ? PCRE2_NO_UTF_CHECK : 0);
    const int found = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                  text.size(), at, options, data.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) {
      stretches.push_back({at, text.size(), false});
      break;
    }
    if (found < 0) fail(VKD_INVALID_INPUT, "the text cannot be tokenized: ", reason_for(found));
    const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(data.get());
    expect(at <= ends[0] && ends[0] < ends[1], "a regular expression matches backwards");
    if (ends[0] > at) stretches.push_back({at, ends[0], false});
    stretches.push_back({ends[0], at = ends[1], true});
  }
  return stretches;
}

}  // namespace vkd::language
