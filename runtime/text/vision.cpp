#include "vision.h"

#include <algorithm>

namespace vkd::language {
namespace {

size_t edge_of(const Json& description, const char* name, int64_t least) {
  return static_cast<size_t>(integer_of(member(description, name), least, 4096));
}

// The shorter edge that goes with a `longer` one, rounded as the image processors do.
size_t beside(Size size, size_t longer) {
  const double ratio = static_cast<double>(size.width) / static_cast<double>(size.height);
  const auto edge = static_cast<double>(longer);
  return static_cast<size_t>(ratio >= 1 ? edge / ratio : edge * ratio);
}

Size oriented(Size like, size_t longer, size_t shorter) {
  return like.width >= like.height ? Size{longer, shorter} : Size{shorter, longer};
}

}  // namespace

Vision::Vision(const Json& description)
    : marker_(string_of(member(description, "marker"))),
      token_(token_of(member(description, "token"))),
      tokens_per_tile_(size_of(member(description, "tokens_per_tile"))),
      tile_{edge_of(description, "width", 1), edge_of(description, "height", 1)},
      filter_(static_cast<Filter>(integer_of(member(description, "filter"), 1, 3))),
      longest_(edge_of(description, "longest_edge", 0)),
      shortest_(edge_of(description, "shortest_edge", 0)),
      splits_(is_set(description, "splits")),
      prompts_(member(description, "prompts")) {
  expect(!marker_.empty() && (!splits_ || (longest_ && tile_.width == tile_.height)) &&
             longest_ <= 64 * tile_.width &&
             (!shortest_ || shortest_ >= std::max(tile_.width, tile_.height)),
         "its images have sizes that do not go together");
}

Size Vision::scaled(Size size) const {
  if (!longest_) return size;
  const size_t shorter = beside(size, longest_);
  return oriented(size, longest_, std::max<size_t>(shorter + shorter % 2, 1));
}

Size Vision::grid_of(Size size) const {
  if (!splits_) return {0, 0};
  size = scaled(size);
  const size_t side = tile_.width, along = (std::max(size.width, size.height) + side - 1) / side;
  if (along == 1) return {0, 0};
  return oriented(size, along, std::max<size_t>((beside(size, along * side) + side - 1) / side, 1));
}

Marked Vision::expanded(const Marked& prompt, const Images& images) const {
  Marked result;
  size_t done = 0, count = 0;
  for (size_t at = 0; (at = prompt.bytes.find(marker_, at)) != std::string::npos; ++at) {
    if (at < done || !prompt.is_trusted(at, at + marker_.size()) || count++ >= images.size())
      continue;
    const Size grid = grid_of(images[count - 1]->size);
    const Json& text = member(prompts_, concat(grid.width, "x", grid.height).c_str());
    result.add(prompt, done, at);
    result.add({string_of(text), true});
    done = at + marker_.size();
  }
  if (count != images.size()) {
    fail(VKD_INVALID_INPUT, "the chat template shows ", count, " of the conversation's ",
         images.size(), " images; add them to a user's message");
  }
  result.add(prompt, done);
  return result;
}

std::vector<Tile> Vision::tiles_in(const Tokens& tokens, const Images& images) const {
  std::vector<Tile> tiles;
  auto at = tokens.begin();
  for (const auto& image : images) {
    const Size grid = grid_of(image->size);
    for (size_t index = 0; index <= grid.width * grid.height; ++index) {
      at = std::search_n(at, tokens.end(), tokens_per_tile_, token_);
      expect(at != tokens.end(), "its prompt lacks the tokens of an image");
      tiles.push_back({image, index, static_cast<size_t>(at - tokens.begin())});
      at += static_cast<ptrdiff_t>(tokens_per_tile_);
    }
  }
  return tiles;
}

std::vector<Image> Vision::cut(const Image& image) const {
  if (shortest_) {
    const auto [least, most] = std::minmax(image.size.width, image.size.height);
    const Size whole = oriented(image.size, shortest_ * most / least, shortest_);
    return {resized(image, filter_, whole, tile_, (whole.width - tile_.width) / 2,
                    (whole.height - tile_.height) / 2)};
  }
  if (!longest_) return {resized(image, filter_, tile_)};
  Image whole = resized(image, filter_, scaled(image.size));
  std::vector<Image> tiles;
  if (const Size grid = grid_of(image.size); grid.width) {
    whole = resized(whole, filter_, {grid.width * tile_.width, grid.height * tile_.height});
    for (size_t at = 0; at < grid.width * grid.height; ++at) {
      tiles.push_back(resized(whole, filter_, whole.size, tile_, at % grid.width * tile_.width,
                              at / grid.width * tile_.height));
    }
  }
  tiles.push_back(resized(whole, filter_, tile_));
  return tiles;
}

}  // namespace vkd::language
