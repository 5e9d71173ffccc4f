// How a vision-language model takes an image: as tiles, each of which stands for a run of tokens.
#pragma once

#include <memory>

#include "resampling.h"
#include "unicode.h"

namespace vkd::language {

using Images = std::vector<std::shared_ptr<const Image>>;

struct Tile {
  bool operator==(const Tile& other) const {
    return image == other.image && index == other.index && position == other.position;
  }

  std::shared_ptr<const Image> image;
  size_t index;
  size_t position;  // of its first token
};

struct Sequence {
  Tokens tokens;
  std::vector<Tile> tiles;
};

class Vision {
 public:
  explicit Vision(const Json& description);

  // The prompt, with the text for each image in place of its marker.
  Marked expanded(const Marked& prompt, const Images& images) const;
  // Where the tiles of these images are among the tokens of such a text.
  std::vector<Tile> tiles_in(const Tokens& tokens, const Images& images) const;
  std::vector<Image> cut(const Image& image) const;
  Token token() const { return token_; }

 private:
  Size scaled(Size size) const;
  // How many tiles across and down; none if the image is shown only as a whole.
  Size grid_of(Size size) const;

  std::string marker_;
  Token token_;
  size_t tokens_per_tile_;
  Size tile_;
  Filter filter_;
  size_t longest_, shortest_;  // what the image's edge is scaled to; 0 if it is not
  bool splits_;
  Json prompts_;
};

}  // namespace vkd::language
