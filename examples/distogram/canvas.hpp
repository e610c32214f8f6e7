#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

using Colour = std::array<std::uint8_t, 3>;

constexpr Colour white{255, 255, 255};
constexpr Colour ink{40, 40, 48};

struct Box {
  int left, top, width, height;

  int right() const { return left + width; }
  int bottom() const { return top + height; }
};

/// A white picture to draw on. What falls outside it is dropped.
class Canvas {
 public:
  enum class Align { left, centre, right };
  static constexpr int letter_height = 14;
  static constexpr int letter_width = 12;

  Canvas(int width, int height) : width_(width), height_(height), pixels_(std::size_t{1} * width * height, white) {}

  void fill(const Box& box, Colour colour);
  void outline(const Box& box);
  void line(int x0, int y0, int x1, int y1, Colour colour);
  /// In capitals. A character that the font lacks becomes '?'.
  void text(int x, int top, std::string_view words, Align align = Align::left);
  void save_png(const std::filesystem::path& path) const;

 private:
  int width_;
  int height_;
  std::vector<Colour> pixels_;
};
