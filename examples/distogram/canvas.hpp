#pragma once

#include <cairo.h>

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

/// Red, green and blue, from 0 to 1.
using Colour = std::array<double, 3>;
using Spot = std::array<double, 2>;

constexpr Colour ink{0.15, 0.15, 0.18};

struct Box {
  double left, top, width, height;

  double right() const { return left + width; }
  double bottom() const { return top + height; }
  double middle() const { return left + width / 2; }
};

struct TextStyle {
  double size = 14;
  double align = 0.5;  ///< How much of the text lies left of its spot
  bool upright = true;
  double widest = 1e5;  ///< Longer text loses its middle.
};

/// A white picture, drawn by Cairo and Pango, with y going down. Its file has 1.5 pixels to a unit.
class Canvas {
 public:
  Canvas(double width, double height);

  void line(const std::vector<Spot>& spots, Colour colour, double width = 1);
  void outline(const Box& box);
  /// Stretches rows of `columns` colours over the box.
  void image(const Box& box, const std::vector<Colour>& colours, int columns);
  /// Plain text, never markup, on one line whose middle is at the spot's height.
  void text(Spot spot, const std::string& words, const TextStyle& style = {});
  void save_png(const std::filesystem::path& path) const;

 private:
  std::unique_ptr<cairo_surface_t, void (*)(cairo_surface_t*)> surface_;
  std::unique_ptr<cairo_t, void (*)(cairo_t*)> pen_;
};
