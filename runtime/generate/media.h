// Text, images and sound from files. Paths are UTF-8, and "-" is standard input.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vkd::generate {

struct Picture {
  uint32_t width, height;
  std::vector<uint8_t> pixels;  // rows of red, green and blue
};

struct Sound {
  uint32_t rate;
  std::vector<float> samples;  // the mean of the channels
};

std::string read_bytes(const std::string& path, size_t most_bytes);
// Without a byte order mark, carriage returns before line feeds, and the last line's end.
std::string plain_text(std::string text);
// Upright as its EXIF data says, and on white where it is transparent.
Picture read_picture(const std::string& path);
Sound read_sound(const std::string& path);

}  // namespace vkd::generate
