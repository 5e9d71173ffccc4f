#include "conversation.h"

#include <algorithm>
#include <charconv>

namespace vkd::language {
namespace {

constexpr size_t kMostPixels = size_t{1} << 27, kLongestEdge = 32768;
constexpr size_t kMostVariableBytes = 256 << 10, kMostSavedBytes = size_t{1} << 30;
constexpr int kSavedVersion = 1;

std::string in_hex(const std::vector<uint8_t>& bytes) {
  std::string text;
  text.reserve(2 * bytes.size());
  for (const uint8_t byte : bytes)
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::vector<uint8_t> from_hex(const std::string& text, size_t nbytes) {
  if (text.size() != 2 * nbytes) fail(VKD_INVALID_INPUT, "an image has the wrong number of pixels");
  std::vector<uint8_t> bytes(nbytes);
  for (size_t at = 0; at < nbytes; ++at) {
    const char* const digits = &text[2 * at];
    if (std::from_chars(digits, digits + 2, bytes[at], 16).ptr != digits + 2) {
      fail(VKD_INVALID_INPUT, "an image's pixels are not in hexadecimal");
    }
  }
  return bytes;
}

size_t nbytes_of(Size size) {
  const auto [least, most] = std::minmax(size.width, size.height);
  if (least == 0 || most > kLongestEdge || least * most > kMostPixels) {
    fail(VKD_INVALID_INPUT, "the image is ", size.width, " by ", size.height,
         "; an edge may have 1 to ", kLongestEdge, " pixels, and the whole up to ", kMostPixels);
  }
  return 3 * least * most;
}

size_t count_in(const Json& object, const char* name) {
  const Json& count = object.at(name);
  if (!count.is_number_unsigned()) fail(VKD_INVALID_INPUT, name, " is not a count");
  return count.get<size_t>();
}

}  // namespace

Conversation::Conversation(std::string_view json) {
  const char* const subject = "the saved conversation";
  if (json.size() > kMostSavedBytes) {
    fail(VKD_INVALID_INPUT, subject, " has over ", kMostSavedBytes, " bytes");
  }
  const Json whole = parse_json(json, VKD_INVALID_INPUT, subject);
  try {
    if (whole.value("version", Json(kSavedVersion)) != kSavedVersion) {
      fail(VKD_INVALID_INPUT, subject, " is of a newer version");
    }
    for (const Json& message : items(whole.at("messages"))) {
      add(string_of(message.at("role")), string_of(message.at("content")));
      for (const Json& image : items(member(message, "images"))) {
        const Size size{count_in(image, "width"), count_in(image, "height")};
        add_image(from_hex(string_of(image.at("pixels")), nbytes_of(size)).data(), size);
      }
    }
    set_variables(whole.value("variables", "{}"));
    if (whole.contains("dropped")) dropped = count_in(whole, "dropped");
  } catch (const Json::exception& error) {
    fail(VKD_INVALID_INPUT, subject, " is not as it was saved: ", reason_of(error));
  }
  if (dropped && dropped >= messages_.size() - preamble()) {
    fail(VKD_INVALID_INPUT, subject, " has dropped more messages than it can");
  }
}

void Conversation::add(std::string_view role, std::string_view content) {
  // Templates build special tokens from a role, so it must not be able to spell one itself.
  const std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  if (role.empty() || role.size() > 64 || role.find_first_not_of(letters) != role.npos) {
    fail(VKD_INVALID_INPUT, "a role is one word, such as system, user or assistant");
  }
  require_text(content, "the message");
  messages_.push_back({std::string(role), std::string(content), {}});
}

void Conversation::add_image(const uint8_t* pixels, Size size) {
  if (messages_.empty()) fail(VKD_INVALID_INPUT, "an image goes with a message; add that first");
  Image image{size, {pixels, pixels + nbytes_of(size)}};
  messages_.back().images.push_back(std::make_shared<const Image>(std::move(image)));
}

void Conversation::cut(size_t count) {
  if (count > messages_.size()) {
    fail(VKD_INVALID_INPUT, "cannot keep ", count, " messages, since there are ", messages_.size());
  }
  messages_.resize(count);
  if (preamble() + dropped >= count) dropped = 0;
}

void Conversation::set_variables(std::string_view json) {
  if (json.size() > kMostVariableBytes) {
    fail(VKD_INVALID_INPUT, "the variables have over ", kMostVariableBytes, " bytes");
  }
  if (!parse_json(json, VKD_INVALID_INPUT, "the text of the variables").is_object()) {
    fail(VKD_INVALID_INPUT, "the variables must be a JSON object");
  }
  require_text(json, "the text of the variables");
  variables_ = json;
}

std::string Conversation::saved() const {
  Json all = Json::array();
  for (const Message& message : messages_) {
    Json& entry = all.emplace_back(Json{{"role", message.role}, {"content", message.content}});
    for (const auto& image : message.images) {
      entry["images"].push_back({{"width", image->size.width},
                                 {"height", image->size.height},
                                 {"pixels", in_hex(image->pixels)}});
    }
  }
  Json whole = {{"version", kSavedVersion}, {"dropped", dropped}, {"variables", variables_}};
  whole["messages"] = std::move(all);
  return whole.dump();
}

size_t Conversation::preamble() const {
  size_t count = 0;
  while (count < messages_.size() && messages_[count].role == "system") ++count;
  return count;
}

}  // namespace vkd::language
