#include "figure.hpp"

#include <cmath>

#include "canvas.hpp"

namespace {

using Align = Canvas::Align;

constexpr int side = 320;
constexpr int margin = 64;
constexpr int maps_top = 84;

// From dark for near to pale for far, so that the contacts and the distances look alike.
Colour colour_of(double share) {
  constexpr std::array<Colour, 5> stops{
      {{20, 20, 80}, {30, 90, 160}, {50, 170, 160}, {190, 220, 120}, {255, 250, 220}}};
  const double place = std::isnan(share) ? 0 : std::clamp(share, 0.0, 1.0) * (stops.size() - 1);
  const auto below = std::min(static_cast<std::size_t>(place), stops.size() - 2);
  Colour colour{};
  for (std::size_t i = 0; i < colour.size(); ++i) {
    colour[i] =
        static_cast<std::uint8_t>(std::lerp(stops[below][i], stops[below + 1][i], place - static_cast<double>(below)));
  }
  return colour;
}

void label_axes(Canvas& canvas, const Box& box, std::string_view title, std::string_view axis, pg::Index last) {
  canvas.outline(box);
  canvas.text(box.left + box.width / 2, box.top - 24, title, Align::centre);
  canvas.text(box.left, box.bottom() + 8, "1");
  canvas.text(box.left + box.width / 2, box.bottom() + 8, axis, Align::centre);
  canvas.text(box.right(), box.bottom() + 8, std::to_string(last), Align::right);
}

void draw_map(Canvas& canvas, int place, std::string_view title, const pg::Tensor& shares) {
  const Box box{margin + place * (side + margin / 2), maps_top, side, side};
  const pg::Index n = shares.shape()[0];
  const pg::Tensor residues = pg::cast(pg::arange(side) * n / side, pg::DType::int64);
  for (int pixel = 0; const double share : pg::gather(pg::gather(shares, residues, 0), residues, 1).to_vector()) {
    canvas.fill({box.left + pixel % side, box.top + pixel / side, 1, 1}, colour_of(share));
    ++pixel;
  }
  label_axes(canvas, box, title, "residue", n);
}

void draw_scale(Canvas& canvas, int left) {
  const Box box{left, maps_top, 20, side};
  for (int y = 0; y < side; ++y) canvas.fill({left, box.bottom() - 1 - y, box.width, 1}, colour_of(1.0 * y / side));
  canvas.outline(box);
  canvas.text(left - 8, box.top - 24, "angstrom");
  for (const int tick : {0, 8, 16, 24, 32}) {
    const int y = box.bottom() - static_cast<int>(tick / last_bin_centre * side);
    canvas.fill({box.right(), y, 5, 1}, ink);
    canvas.text(box.right() + 10, y - Canvas::letter_height / 2, std::to_string(tick));
  }
}

void draw_loss(Canvas& canvas, const Box& box, const std::vector<pg::StepMetrics>& history) {
  double top = 1;
  for (const pg::StepMetrics& step : history) top = std::max(top, std::ceil(step.loss));
  const auto y_of = [&](double loss) { return box.bottom() - 2 - static_cast<int>(loss / top * (box.height - 2)); };
  const auto x_of = [&](pg::Index step) {
    return box.left + static_cast<int>(step * (box.width - 2) / std::max<pg::Index>(1, std::ssize(history) - 1));
  };
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    canvas.fill({box.left, y_of(share * top), box.width, 1}, {225, 225, 225});
    canvas.text(box.left - 6, y_of(share * top) - Canvas::letter_height / 2, fmt::format("{:.3g}", share * top),
                Align::right);
  }
  for (pg::Index i = 0; i < std::ssize(history); ++i)
    canvas.fill({x_of(i), y_of(history[i].loss), 2, 2}, {160, 200, 220});
  double smooth = history[0].loss;
  for (pg::Index i = 1; i < std::ssize(history); ++i) {
    const double before = std::exchange(smooth, std::lerp(smooth, history[i].loss, 0.15));
    canvas.line(x_of(i - 1), y_of(before), x_of(i), y_of(smooth), colour_of(0.1));
  }
  label_axes(canvas, box, "training loss (cross-entropy)", "step", std::ssize(history));
}

}  // namespace

void draw_figure(const std::filesystem::path& path, const std::string& title, const Example& example,
                 const pg::Tensor& predicted, const std::vector<pg::StepMetrics>& history) {
  const int maps = example.distances.defined() ? 3 : 2;
  const int maps_width = maps * side + (maps - 1) * margin / 2;
  const Box loss{margin, maps_top + side + 76, maps_width, 180};
  Canvas canvas(margin + maps_width + 130, (history.empty() ? maps_top + side : loss.bottom()) + 40);
  canvas.text(margin, 18, title);
  draw_map(canvas, 0, "contacts (the input)", !example.contacts);
  draw_map(canvas, 1, "predicted distance", predicted / last_bin_centre);
  if (example.distances.defined()) draw_map(canvas, 2, "true distance", example.distances / last_bin_centre);
  draw_scale(canvas, margin + maps_width + 28);
  if (!history.empty()) draw_loss(canvas, loss, history);
  canvas.save_png(path);
}
