// Resizes images with the filters and the rounding of Pillow, on whose results models are trained.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace vkd::language {

struct Size {
  size_t width, height;
};

struct Image {
  Size size;
  std::vector<uint8_t> pixels;  // rows of red, green and blue
};

// By Pillow's numbers.
enum class Filter { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// The `part` at `left` and `top` of the image in the size `whole`.
Image resized(const Image& image, Filter filter, Size whole, Size part, size_t left, size_t top);

inline Image resized(const Image& image, Filter filter, Size size) {
  return resized(image, filter, size, size, 0, 0);
}

}  // namespace vkd::language
