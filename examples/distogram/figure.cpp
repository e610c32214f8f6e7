#include "figure.hpp"

#include <cmath>

#include "canvas.hpp"

namespace {

constexpr double side = 250;
constexpr double gap = 22;
constexpr double margin = 72;
constexpr double maps_top = 112;
constexpr Colour grey{0.72, 0.72, 0.74};
constexpr Colour blue{0.12, 0.35, 0.63};

// From dark for near to pale for far, so that the contacts and the distances look alike.
std::vector<Colour> colours_of(const pg::Tensor& shares) {
  constexpr std::array<Colour, 5> stops{
      {{0.08, 0.08, 0.31}, blue, {0.2, 0.67, 0.63}, {0.75, 0.86, 0.47}, {1, 0.98, 0.86}}};
  std::vector<Colour> colours;
  for (const double share : shares.to_vector()) {
    const double place = std::clamp(share, 0.0, 1.0) * (stops.size() - 1);
    const auto below = std::min(static_cast<std::size_t>(place), stops.size() - 2);
    Colour& colour = colours.emplace_back();
    for (std::size_t i = 0; i < colour.size(); ++i)
      colour[i] = std::lerp(stops[below][i], stops[below + 1][i], place - static_cast<double>(below));
  }
  return colours;
}

void frame(Canvas& canvas, const Box& box, const std::string& axis, pg::Index last) {
  canvas.outline(box);
  canvas.text({box.left, box.bottom() + 15}, "1", {.align = 0});
  canvas.text({box.middle(), box.bottom() + 15}, axis);
  canvas.text({box.right(), box.bottom() + 15}, std::to_string(last), {.align = 1});
}

void draw_heading(Canvas& canvas, const Box& box, const std::string& words) {
  canvas.text({box.middle(), box.top - 18}, words, {.size = 18});
}

void draw_map(Canvas& canvas, int place, const std::string& heading, const pg::Tensor& shares) {
  const Box box{margin + place * (side + gap), maps_top, side, side};
  const pg::Index n = shares.shape()[0];
  const pg::Tensor shown =
      pg::cast(pg::linspace(0, static_cast<double>(n - 1), std::min<pg::Index>(n, 750)), pg::DType::int64);
  canvas.image(box, colours_of(pg::gather(pg::gather(shares, shown, 0), shown, 1)), static_cast<int>(shown.size()));
  draw_heading(canvas, box, heading);
  frame(canvas, box, "residue", n);
  if (place == 0) canvas.text({box.left - 16, box.top + side / 2}, "residue", {.upright = false});
}

void draw_scale(Canvas& canvas, double left) {
  const Box box{left, maps_top, 14, side};
  canvas.image(box, colours_of(pg::linspace(1, 0, 256)), 1);
  canvas.outline(box);
  for (const int tick : {0, 8, 16, 24, 32}) {
    const double y = box.bottom() - tick / last_bin_centre * side;
    canvas.line({{box.right(), y}, {box.right() + 4, y}}, ink);
    canvas.text({box.right() + 8, y}, fmt::format("{} Å", tick), {.align = 0});
  }
}

// Seen across its two longest directions, and painted from the back.
void draw_traces(Canvas& canvas, const Box& box, const pg::Tensor& trace, const Chain& chain) {
  const bool has_truth = !chain.points.empty();
  pg::Tensor points = has_truth ? pg::concatenate({trace, trace_of(chain)}) : trace;
  points -= pg::mean(points, 0);
  const pg::Tensor axes = pg::eigh(pg::matmul(pg::transpose(points), points))[1];
  points = pg::matmul(points, axes * pg::det(axes));  // Depth, across and up, never mirrored
  points -= (pg::max(points, 0) + pg::min(points, 0)) / 2;
  const pg::Tensor reach = pg::maximum(pg::max(points, 0), 6);
  const double scale = std::min(box.width / reach.at({1}), (box.height - 20) / reach.at({2})) / 2;
  const auto spot = [&](pg::Index i) {
    return Spot{box.middle() + scale * points.at({i, 1}), box.top + box.height / 2 - scale * points.at({i, 2})};
  };
  const pg::Index n = trace.shape()[0];
  for (const pg::Index i : pg::sort(pg::select(points, 1, 0)).indices.to_vector<pg::Index>()) {
    if (i % n == 0 || (has_truth && chain.positions[i % n] != chain.positions[i % n - 1] + 1)) continue;
    canvas.line({spot(i - 1), spot(i)}, i < n ? blue : grey, std::clamp((i < n ? 0.3 : 0.45) * scale, 1.0, 5.0));
  }

  draw_heading(canvas, box, has_truth ? fmt::format("3-D trace, RMSD {:.2f} Å", rmsd(trace, chain)) : "3-D trace");
  const auto key = [&](double left, double length, Colour colour, double width, const char* words) {
    canvas.line({{left, box.bottom() + 15}, {left + length, box.bottom() + 15}}, colour, width);
    canvas.text({left + length + 7, box.bottom() + 15}, words, {.align = 0});
  };
  key(box.left, 16, blue, 3, "predicted");
  if (has_truth) key(box.left + 104, 16, grey, 4, "true");
  key(box.right() - 30 - 5 * scale, 5 * scale, ink, 1, "5 Å");
}

void draw_loss(Canvas& canvas, const Box& box, const std::vector<pg::StepMetrics>& history) {
  double top = 1;
  for (const pg::StepMetrics& step : history) top = std::max(top, std::ceil(step.loss));
  const auto y_of = [&](double loss) { return box.bottom() - loss / top * box.height; };
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    canvas.line({{box.left, y_of(share * top)}, {box.right(), y_of(share * top)}}, {0.9, 0.9, 0.9});
    canvas.text({box.left - 8, y_of(share * top)}, fmt::format("{:.3g}", share * top), {.align = 1});
  }
  std::vector<Spot> each;
  std::vector<Spot> smooth;
  const pg::Index last = std::ssize(history) - 1;
  for (pg::Index i = 0; i <= last; i += pg::divide_up(last + 1, 4000)) {
    const double x = box.left + box.width * static_cast<double>(i) / static_cast<double>(std::max<pg::Index>(1, last));
    each.push_back({x, y_of(history[i].loss)});
    smooth.push_back({x, i == 0 ? each[0][1] : std::lerp(smooth.back()[1], each.back()[1], 0.15)});
  }
  canvas.line(each, {0.65, 0.79, 0.88});
  canvas.line(smooth, blue, 2);
  draw_heading(canvas, box, "Training loss, at each step and smoothed");
  frame(canvas, box, "step", last + 1);
  canvas.text({box.left - 48, box.top + box.height / 2}, "cross-entropy", {.upright = false});
}

}  // namespace

void draw_figure(const std::filesystem::path& path, const std::string& title, const Chain& chain,
                 const Example& example, const pg::Tensor& distances, const pg::Tensor& trace,
                 const std::vector<pg::StepMetrics>& history) {
  const double maps_width = (example.distances.defined() ? 3 : 2) * (side + gap) - gap;
  const Box loss{margin, maps_top + side + 92, maps_width, 216};
  const double bottom = history.empty() ? maps_top + side : loss.bottom();
  const Box traces{margin + maps_width + 104, maps_top, 280, bottom - maps_top};
  Canvas canvas(traces.right() + 30, bottom + 50);
  canvas.text({margin, 38}, title, {.size = 26, .align = 0, .widest = traces.right() - margin});
  draw_map(canvas, 0, "Contacts (the input)", !example.contacts);
  draw_map(canvas, 1, "Predicted distances", distances / last_bin_centre);
  if (example.distances.defined()) draw_map(canvas, 2, "True distances", example.distances / last_bin_centre);
  draw_scale(canvas, margin + maps_width + 16);
  draw_traces(canvas, traces, trace, chain);
  if (!history.empty()) draw_loss(canvas, loss, history);
  canvas.save_png(path);
}
