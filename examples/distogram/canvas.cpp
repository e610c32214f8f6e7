#include "canvas.hpp"

#include <png.h>

#include <algorithm>
#include <cctype>
#include <pairgrad/framework/io/files.hpp>

namespace {

// Five by seven dots: one byte for each row, from the top.
constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 .,-+_:()?";
constexpr std::array<std::uint64_t, letters.size()> glyphs{
    0x0e11111f111111, 0x1e11111e11111e, 0x0f10101010100f, 0x1e11111111111e, 0x1f10101e10101f, 0x1f10101e101010,
    0x0f10101311110f, 0x1111111f111111, 0x0e04040404040e, 0x0101010101110e, 0x11121418141211, 0x1010101010101f,
    0x111b1511111111, 0x11191513111111, 0x0e11111111110e, 0x1e11111e101010, 0x0e11111115120d, 0x1e11111e121111,
    0x0f10100e01011e, 0x1f040404040404, 0x1111111111110e, 0x111111110a0a04, 0x11111111151b11, 0x11110a040a1111,
    0x11110a04040404, 0x1f01020408101f, 0x0e11131519110e, 0x040c040404040e, 0x0e11010608101f, 0x1e01010e01011e,
    0x1111111f010101, 0x1f101e0101011e, 0x0e10101e11110e, 0x1f010204040404, 0x0e11110e11110e, 0x0e11110f01010e,
    0x00000000000000, 0x00000000000004, 0x00000000000408, 0x0000000e000000, 0x0004041f040400, 0x0000000000001f,
    0x00040000000400, 0x02040808080402, 0x08040202020408, 0x0e110106040004};

}  // namespace

void Canvas::fill(const Box& box, Colour colour) {
  for (int y = std::max(0, box.top); y < std::min(height_, box.bottom()); ++y) {
    for (int x = std::max(0, box.left); x < std::min(width_, box.right()); ++x) pixels_[y * width_ + x] = colour;
  }
}

void Canvas::outline(const Box& box) {
  for (const int y : {box.top - 1, box.bottom()}) fill({box.left - 1, y, box.width + 2, 1}, ink);
  for (const int x : {box.left - 1, box.right()}) fill({x, box.top - 1, 1, box.height + 2}, ink);
}

void Canvas::line(int x0, int y0, int x1, int y1, Colour colour) {
  const int steps = std::max({1, std::abs(x1 - x0), std::abs(y1 - y0)});
  for (int i = 0; i <= steps; ++i) fill({x0 + (x1 - x0) * i / steps, y0 + (y1 - y0) * i / steps, 2, 2}, colour);
}

void Canvas::text(int x, int top, std::string_view words, Align align) {
  x -= static_cast<int>(words.size()) * letter_width * static_cast<int>(align) / 2;
  for (const unsigned char letter : words) {
    const std::uint64_t glyph =
        glyphs[std::min(letters.find(static_cast<char>(std::toupper(letter))), letters.find('?'))];
    for (int row = 0; row < 7; ++row) {
      for (int column = 0; column < 5; ++column) {
        if ((glyph >> (8 * (6 - row) + 4 - column) & 1) != 0) fill({x + 2 * column, top + 2 * row, 2, 2}, ink);
      }
    }
    x += letter_width;
  }
}

void Canvas::save_png(const std::filesystem::path& path) const {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = width_;
  image.height = height_;
  image.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels_.data(), 0, nullptr) == 0) {
    pairgrad::fail("cannot draw {}: {}", path.string(), static_cast<const char*>(image.message));
  }
  pairgrad::replace_file(path, std::string_view(bytes).substr(0, size));
}
