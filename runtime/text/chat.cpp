#include "chat.h"

#include <algorithm>

#include "jinja/interpreter.h"

namespace vkd::language {
namespace {

using jinja::Heap;
using jinja::Kind;
using jinja::List;
using jinja::Value;

// Templates copy the text a few times, and some compare each message with all others.
size_t budget_for(const std::vector<const Message*>& messages, size_t other_bytes) {
  double nbytes = static_cast<double>(other_bytes);
  for (const Message* each : messages) nbytes += static_cast<double>(each->content.size()) + 64;
  return static_cast<size_t>(std::min(0x1p23 + 2048 * nbytes, 0x1p30));
}

Value dict(Heap& heap, std::initializer_list<std::pair<const char*, Value>> entries) {
  List items;
  for (const auto& [key, value] : entries) items.insert(items.end(), {heap.literal(key), value});
  return heap.list(std::move(items), Kind::kDict);
}

Value value_of(Heap& heap, const Message& message, bool has_parts) {
  Value content = heap.string({message.content, false});
  if (has_parts) {
    List parts(message.images.size(), dict(heap, {{"type", heap.literal("image")}}));
    parts.push_back(dict(heap, {{"type", heap.literal("text")}, {"text", content}}));
    content = heap.list(std::move(parts));
  }
  return dict(heap, {{"role", heap.literal(message.role)}, {"content", content}});
}

}  // namespace

Chat::Chat(Json description, const Tokenizer& tokenizer, const Vision* vision)
    : description_(std::move(description)), tokenizer_(tokenizer), vision_(vision) {}

Marked Chat::rendered(const std::vector<const Message*>& messages,
                      const std::string& variables) const {
  Heap heap(budget_for(messages, variables.size()));
  jinja::Variables known;
  for (const auto& [name, value] : members(member(description_, "variables"))) {
    known[name] = jinja::value_of(heap, value, true);
  }
  // A template prints a dict in the order of its keys.
  const Value given = jinja::value_of(heap, nlohmann::ordered_json::parse(variables), false);
  for (auto at = given.items->begin(); at != given.items->end(); at += 2) {
    known[at[0].string->bytes] = at[1];
  }
  List all;
  for (const Message* each : messages) {
    all.push_back(value_of(heap, *each, is_set(description_, "has_parts")));
  }
  known["messages"] = heap.list(std::move(all));
  return jinja::render(heap, member(description_, "template"), std::move(known));
}

Sequence Chat::prompt(const Conversation& conversation, size_t count, size_t dropped) const {
  if (count == 0) fail(VKD_INVALID_INPUT, "the conversation is empty; add a message");
  const size_t preamble = conversation.preamble();
  std::vector<const Message*> shown;
  Images images;
  for (size_t at = 0; at < count; ++at) {
    if (at == preamble && (at += dropped) >= count) break;
    const Message& message = conversation.messages()[at];
    shown.push_back(&message);
    images.insert(images.end(), message.images.begin(), message.images.end());
  }
  const Marked text = rendered(shown, conversation.variables());
  if (!images.empty() && !vision_) {
    fail(VKD_INVALID_INPUT, "the conversation has an image, and the model takes none");
  }
  Sequence sequence{tokenizer_.encode(images.empty() ? text : vision_->expanded(text, images)), {}};
  if (is_set(description_, "is_framed")) sequence.tokens = tokenizer_.framed(sequence.tokens);
  if (!images.empty()) sequence.tiles = vision_->tiles_in(sequence.tokens, images);
  return sequence;
}

Sequence Chat::fitted(Conversation& conversation, size_t count, size_t room, size_t reserve) const {
  Sequence whole = prompt(conversation, count, conversation.dropped);
  if (whole.tokens.size() + reserve <= room) return whole;
  // A turn starts with a user's message.
  std::vector<size_t> choices;
  const size_t preamble = conversation.preamble();
  for (size_t dropped = conversation.dropped + 1; preamble + dropped < count; ++dropped) {
    if (conversation.messages()[preamble + dropped].role == "user") choices.push_back(dropped);
  }
  if (choices.empty()) return whole;
  const size_t dropped =
      *std::partition_point(choices.begin(), choices.end() - 1, [&](size_t each) {
        return prompt(conversation, count, each).tokens.size() + 2 * reserve > room;
      });
  Sequence rest = prompt(conversation, count, dropped);
  if (rest.tokens.size() <= room) conversation.dropped = dropped;
  return rest;
}

}  // namespace vkd::language
