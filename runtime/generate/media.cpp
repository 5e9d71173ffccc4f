#include "media.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <numeric>
#include <sndfile.hh>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_PNM
#include <stb/stb_image.h>

namespace vkd::generate {
namespace {

constexpr int64_t kMostPixels = 1 << 27, kMostSeconds = 24 * 3600;

[[noreturn]] void cannot_read(const std::string& path, const std::string& reason) {
  throw std::runtime_error("cannot read '" + path + "': " + reason);
}

// From 1, which is upright, to 8.
int orientation_of(const uint8_t* file, int nbytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(file, static_cast<unsigned>(nbytes)), exif_data_unref);
  if (!data) throw std::bad_alloc();
  const ExifEntry* const entry =
      exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Picture upright(const uint8_t* rgba, uint32_t width, uint32_t height, int orientation) {
  const bool swaps = orientation > 4;
  const bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture picture{swaps ? height : width, swaps ? width : height, {}};
  picture.pixels.reserve(size_t{3} * width * height);
  for (size_t row = 0; row < picture.height; ++row) {
    for (size_t column = 0; column < picture.width; ++column) {
      const size_t x = swaps ? row : column, y = swaps ? column : row;
      const uint8_t* const pixel =
          rgba + 4 * ((flips_y ? height - 1 - y : y) * width + (flips_x ? width - 1 - x : x));
      for (int color = 0; color < 3; ++color) {
        picture.pixels.push_back(
            static_cast<uint8_t>(255 - ((255 - pixel[color]) * pixel[3] + 127) / 255));
      }
    }
  }
  return picture;
}

}  // namespace

std::string read_bytes(const std::string& path, size_t most_bytes) {
  std::ifstream file;
  if (path != "-") file.open(std::filesystem::u8path(path), std::ios::binary);
  std::istream& source = path == "-" ? std::cin : file;
  std::string bytes;
  for (char block[1 << 16]; source.read(block, sizeof block) || source.gcount();) {
    bytes.append(block, static_cast<size_t>(source.gcount()));
    if (bytes.size() > most_bytes)
      cannot_read(path, "it has over " + std::to_string(most_bytes) + " bytes");
  }
  if (!source.eof()) cannot_read(path, std::strerror(errno));
  return bytes;
}

std::string plain_text(std::string text) {
  std::string plain;
  for (size_t at = text.rfind("\xEF\xBB\xBF", 0) == 0 ? 3 : 0; at < text.size(); ++at) {
    if (text[at] != '\r' || (at + 1 < text.size() && text[at + 1] != '\n')) plain += text[at];
  }
  if (!plain.empty() && plain.back() == '\n') plain.pop_back();
  return plain;
}

Picture read_picture(const std::string& path) {
  const std::string bytes = read_bytes(path, 1 << 30);
  const auto* const file = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto nbytes = static_cast<int>(bytes.size());
  int width = 0, height = 0;
  if (!stbi_info_from_memory(file, nbytes, &width, &height, nullptr)) {
    cannot_read(path, "it is no JPEG, PNG, BMP, GIF or PNM image");
  }
  if (std::abs(int64_t{width} * height) > kMostPixels) {
    cannot_read(path, "it has over " + std::to_string(kMostPixels) + " pixels");
  }
  const std::unique_ptr<uint8_t, void (*)(void*)> rgba(
      stbi_load_from_memory(file, nbytes, &width, &height, nullptr, 4), stbi_image_free);
  if (!rgba) cannot_read(path, stbi_failure_reason());
  return upright(rgba.get(), static_cast<uint32_t>(width), static_cast<uint32_t>(height),
                 orientation_of(file, nbytes));
}

Sound read_sound(const std::string& path) {
  SndfileHandle file(std::filesystem::u8path(path).c_str());
  if (file.error()) {
    const char* const advice = file.error() == SF_ERR_SYSTEM ? "" : " Try converting it to WAV.";
    cannot_read(path, file.strError() + std::string(advice));
  }
  // A recorder that streams leaves a wrong length in the header, so all that there is gets read.
  const auto channels = static_cast<size_t>(file.channels());
  Sound sound{static_cast<uint32_t>(file.samplerate()), {}};
  std::vector<float> block(channels << 12);
  while (const auto frames = static_cast<size_t>(file.readf(block.data(), 1 << 12))) {
    for (const float* frame = block.data(); frame < block.data() + frames * channels;
         frame += channels) {
      sound.samples.push_back(std::accumulate(frame, frame + channels, 0.0f) /
                              static_cast<float>(channels));
    }
    if (sound.samples.size() / sound.rate > kMostSeconds)
      cannot_read(path, "it lasts over 24 hours");
  }
  if (sound.samples.empty()) cannot_read(path, "it has no sound");
  return sound;
}

}  // namespace vkd::generate
