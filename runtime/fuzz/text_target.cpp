// The text library's parsers: a description, its tokenizer and template, and a saved conversation.
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <random>

#include "targets.h"
#include "vkdelegate_text.h"

namespace vkd {
namespace {

using Json = nlohmann::json;

void collect(Json& node, std::vector<Json*>& all) {
  all.push_back(&node);
  if (!node.is_structured()) return;
  for (Json& each : node) collect(each, all);
}

}  // namespace

std::string fuzz_text(std::string_view lines) {
  std::string refusal;
  const auto works = [&](vkd_status status) {
    if (status == VKD_INTERNAL_ERROR) give_up(vkd_text_last_error());
    if (status != VKD_OK && refusal.empty()) refusal = vkd_text_last_error();
    return status == VKD_OK;
  };
  const size_t seam = std::min(lines.find('\n'), lines.size());
  vkd_text* text = nullptr;
  if (!works(vkd_text_create_from_json(lines.data(), seam, &text))) return refusal;
  const std::unique_ptr<vkd_text, void (*)(vkd_text*)> owned(text, vkd_text_destroy);
  const std::string_view saved = lines.substr(seam);
  const int32_t* tokens = nullptr;
  size_t count = 0;
  const char* bytes = nullptr;
  if (works(vkd_text_restore(text, saved.data(), saved.size())) &&
      works(vkd_text_save(text, &bytes, nullptr))) {
    const std::string again = bytes;
    if (vkd_text_restore(text, again.data(), again.size())) give_up(vkd_text_last_error());
    works(vkd_text_chat_tokens(text, &tokens, &count));
  }
  if (works(vkd_text_tokenize(text, saved.data(), saved.size(), VKD_TEXT_ADD_SPECIAL, &tokens,
                              &count))) {
    const std::vector<int32_t> all(tokens, tokens + count);
    works(vkd_text_detokenize(text, all.data(), all.size(), &bytes, nullptr));
    const vkd_text_sequence sequence{sizeof sequence, all.data(), count, count / 2, 9,
                                     all.data(),      count};
    float logits[16] = {-1, 1};
    works(vkd_text_apply_settings(text, &sequence, logits, 16));
  }
  vkd_text_options options{};
  options.struct_size = sizeof options;
  works(vkd_text_default_options(text, &options));
  return refusal;
}

std::string with_a_value_changed(std::string_view lines, unsigned seed,
                                 void (*mutate)(std::string&)) {
  std::mt19937 random(seed);
  const size_t seam = std::min(lines.find('\n'), lines.size());
  Json both = {Json::parse(lines.substr(0, seam), nullptr, false),
               Json::parse(lines.substr(seam), nullptr, false)};
  if (both[0].is_discarded() || both[1].is_discarded()) return {};
  std::vector<Json*> all;
  collect(both[0], all);
  collect(both[1], all);
  Json& node = *all[random() % all.size()];
  if (node.is_string() && random() % 4) {
    mutate(node.get_ref<std::string&>());
  } else if (node.is_number() && random() % 4) {
    node = static_cast<int64_t>((uint64_t{1} << random() % 64) - random() % 4);
  } else {
    // A node of the same type is likely to make sense there too.
    const Json* other = all[random() % all.size()];
    for (int tries = 0; tries < 6 && other->type() != node.type(); ++tries)
      other = all[random() % all.size()];
    node = Json(*other);
  }
  const auto line = [](const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  return line(both[0]) + "\n" + line(both[1]);
}

}  // namespace vkd
