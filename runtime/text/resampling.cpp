#include "resampling.h"

#include <algorithm>
#include <cmath>

namespace vkd::language {
namespace {

constexpr int kFractionBits = 22;

double reach_of(Filter filter) {
  return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1;
}

double sinc(double x) {
  const double angle = x * 3.14159265358979323846;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  if (filter == Filter::kBilinear) return 1 - x;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

// The weights of neighbouring source pixels for one new pixel.
struct Taps {
  size_t first;
  std::vector<int32_t> weights;
};

Taps taps_for(Filter filter, size_t old_count, size_t new_count, size_t at) {
  if (old_count == new_count) return {at, {1 << kFractionBits}};
  const double scale = static_cast<double>(old_count) / static_cast<double>(new_count);
  const double spread = std::max(scale, 1.0), reach = reach_of(filter) * spread;
  const double center = (static_cast<double>(at) + 0.5) * scale;
  const auto first = static_cast<size_t>(std::max(center - reach + 0.5, 0.0));
  const auto end = std::min(static_cast<size_t>(center + reach + 0.5), old_count);
  std::vector<double> exact;
  double total = 0;
  for (size_t each = first; each < end; ++each) {
    total +=
        exact.emplace_back(weight_at(filter, (static_cast<double>(each) - center + 0.5) / spread));
  }
  Taps taps{first, {}};
  for (const double weight : exact) {
    taps.weights.push_back(
        static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return taps;
}

// Resizes the rows, and gives them as columns, so that a second pass does the other axis.
Image turned(const Image& image, Filter filter, size_t whole, size_t first, size_t count) {
  const auto [width, height] = image.size;
  Image result{{height, count}, std::vector<uint8_t>(3 * height * count)};
  std::vector<Taps> all;
  for (size_t x = 0; x < count; ++x) all.push_back(taps_for(filter, width, whole, first + x));
  for (size_t y = 0; y < height; ++y) {
    for (size_t x = 0; x < count; ++x) {
      const uint8_t* pixel = &image.pixels[3 * (y * width + all[x].first)];
      int32_t sums[3] = {};
      for (const int32_t weight : all[x].weights) {
        for (int32_t& sum : sums) sum += weight * *pixel++;
      }
      for (size_t color = 0; color < 3; ++color) {
        const int32_t rounded =
            std::max(sums[color] + (1 << (kFractionBits - 1)), 0) >> kFractionBits;
        result.pixels[3 * (x * height + y) + color] = static_cast<uint8_t>(std::min(rounded, 255));
      }
    }
  }
  return result;
}

}  // namespace

Image resized(const Image& image, Filter filter, Size whole, Size part, size_t left, size_t top) {
  return turned(turned(image, filter, whole.width, left, part.width), filter, whole.height, top,
                part.height);
}

}  // namespace vkd::language
