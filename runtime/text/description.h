// The JSON that describes a model's text. docs/text-format.md defines it.
#pragma once

#include <nlohmann/json.hpp>
#include <vector>

#include "error.h"

namespace vkd::language {

using Json = nlohmann::json;
using Token = int32_t;
using Tokens = std::vector<Token>;

// Without the JSON library's own code for it.
std::string_view reason_of(const Json::exception& error);
// Throws `status`, with a message about `subject`, unless the text is JSON of a modest depth.
Json parse_json(std::string_view text, vkd_status status, const char* subject);

// Null if the object lacks it.
const Json& member(const Json& object, const char* name);
const Json::array_t& items(const Json& array);
// None for null.
const Json::object_t& members(const Json& object);
const std::string& string_of(const Json& string);
bool is_set(const Json& object, const char* name);
int64_t integer_of(const Json& number, int64_t least, int64_t most);
size_t size_of(const Json& number, size_t least = 1);
double number_or(const Json& number, double otherwise);
Token token_of(const Json& number);
// Of null, one token or a list.
Tokens tokens_of(const Json& value);

}  // namespace vkd::language
