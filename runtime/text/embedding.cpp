#include "embedding.h"

namespace vkd::language {

size_t embed(const Model& model, std::string_view text, std::vector<float>& values) {
  const Json& about =
      model.part("embedding", "cannot embed text as a sentence-transformers model can");
  require_text(text, "the text");
  const Tokenizer& tokenizer = model.tokenizer();
  Marked whole(string_of(member(about, "prefix")), true);
  whole.add({text, false});
  Tokens tokens = tokenizer.encode(whole);
  const size_t frame = tokenizer.frame_size(),
               room = size_of(member(about, "longest"), frame) - frame;
  const size_t dropped = tokens.size() - std::min(tokens.size(), room);
  tokens.resize(tokens.size() - dropped);
  tokens = tokenizer.framed(tokens);
  if (tokens.empty()) fail(VKD_INVALID_INPUT, "the text is empty");
  const std::vector<int64_t> ids(tokens.begin(), tokens.end()), mask(ids.size(), 1);
  model.methods({}).run("embed",
                        {tensor_of(VKD_INT64, ids.data(), {1, ids.size()}),
                         tensor_of(VKD_INT64, mask.data(), {1, ids.size()})},
                        values);
  return dropped;
}

}  // namespace vkd::language
