#include "description.h"

#include <algorithm>

namespace vkd::language {
namespace {

// Copying, printing and interpreting recurse.
constexpr int kMostDepth = 200;

bool fits(const Json& json, int levels) {
  const auto each_fits = [&](const Json& each) { return fits(each, levels - 1); };
  return !json.is_structured() || (levels > 0 && std::all_of(json.begin(), json.end(), each_fits));
}

}  // namespace

std::string_view reason_of(const Json::exception& error) {
  const std::string_view whole = error.what();
  return whole.substr(whole.find(']') + 2);
}

Json parse_json(std::string_view text, vkd_status status, const char* subject) {
  Json json;
  try {
    json = Json::parse(text.data(), text.data() + text.size());
  } catch (const Json::exception& error) {
    fail(status, subject, " is not JSON: ", reason_of(error));
  }
  if (!fits(json, kMostDepth)) fail(status, subject, " has over ", kMostDepth, " levels");
  return json;
}

const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

const Json::array_t& items(const Json& array) {
  static const Json::array_t kNone;
  return array.is_null() ? kNone : array.get_ref<const Json::array_t&>();
}

const Json::object_t& members(const Json& object) {
  static const Json::object_t kNone;
  return object.is_null() ? kNone : object.get_ref<const Json::object_t&>();
}

const std::string& string_of(const Json& string) { return string.get_ref<const std::string&>(); }

bool is_set(const Json& object, const char* name) {
  const Json& value = member(object, name);
  return !value.is_null() && value.get<bool>();
}

int64_t integer_of(const Json& number, int64_t least, int64_t most) {
  const bool is_vast = number.is_number_unsigned() && number.get<uint64_t>() > INT64_MAX;
  expect(number.is_number_integer() && !is_vast, "its text lacks a whole number");
  const auto value = number.get<int64_t>();
  expect(least <= value && value <= most, "a number of its text is out of range");
  return value;
}

size_t size_of(const Json& number, size_t least) {
  return static_cast<size_t>(integer_of(number, static_cast<int64_t>(least), 1 << 24));
}

double number_or(const Json& number, double otherwise) {
  return number.is_null() ? otherwise : number.get<double>();
}

Token token_of(const Json& number) {
  return static_cast<Token>(integer_of(number, INT32_MIN, INT32_MAX));
}

Tokens tokens_of(const Json& value) {
  if (value.is_number()) return {token_of(value)};
  Tokens tokens;
  for (const Json& each : items(value)) tokens.push_back(token_of(each));
  return tokens;
}

}  // namespace vkd::language
