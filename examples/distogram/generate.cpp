// Grows a chain one segment at a time, keeping, of many random tries, the one that packs closest without a clash.
#include <cmath>
#include <numbers>

#include "dataset.hpp"

namespace {

constexpr double residue_spacing = 3.8;
constexpr double closest_approach = 4.3;
constexpr double degree = std::numbers::pi / 180;

Point minus(const Point& a, const Point& b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }

Point cross(const Point& a, const Point& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

Point unit(const Point& a) {
  const double length = distance(a, {});
  return {a[0] / length, a[1] / length, a[2] / length};
}

// Adds a residue at a bond angle and a dihedral angle to the last three. Returns whether it is clear of the rest.
bool extend(std::vector<Point>& points, double angle, double dihedral) {
  const auto last = points.rbegin();
  const Point along = unit(minus(last[0], last[1]));
  const Point normal = unit(cross(minus(last[1], last[2]), along));
  const Point across = cross(normal, along);
  Point next = last[0];
  for (int i = 0; i < 3; ++i) {
    next[i] += residue_spacing * (std::sin(angle) * (std::cos(dihedral) * across[i] + std::sin(dihedral) * normal[i]) -
                                  std::cos(angle) * along[i]);
  }
  points.push_back(next);
  return std::all_of(points.begin(), points.end() - 2,
                     [&](const Point& other) { return distance(other, next) > closest_approach; });
}

double spread(const std::vector<Point>& points) {
  Point centre{};
  for (const Point& point : points) {
    for (int i = 0; i < 3; ++i) centre[i] += point[i] / static_cast<double>(points.size());
  }
  double squares = 0;
  for (const Point& point : points) squares += std::pow(distance(point, centre), 2);
  return squares;
}

// A loop of three residues, and then a helix or a strand. Empty if every try clashes.
std::vector<Point> with_segment(const std::vector<Point>& points, pg::Rng& rng) {
  const bool helix = rng.uniform() < 0.6;
  const pg::Index length = helix ? 6 + rng.below(8) : 3 + rng.below(4);
  std::vector<Point> best;
  for (int attempt = 0; attempt < 60; ++attempt) {
    std::vector<Point> grown = points;
    bool clear = true;
    for (pg::Index i = -3; i < length && clear; ++i) {
      const double angle = i < 0 ? 85 + 55 * rng.uniform() : (helix ? 91 : 122) + 3 * rng.normal();
      const double dihedral = i < 0 ? 360 * rng.uniform() : (helix ? 50 : 195) + 8 * rng.normal();
      clear = extend(grown, angle * degree, dihedral * degree);
    }
    if (clear && (best.empty() || spread(grown) < spread(best))) best = std::move(grown);
  }
  return best;
}

}  // namespace

std::vector<Chain> generate_chains(int count, pg::Rng& rng) {
  std::vector<Chain> chains;
  while (std::ssize(chains) < count) {
    const pg::Index length = 48 + rng.below(33);
    std::vector<Point> points{{0, 0, 0}, {residue_spacing, 0, 0}, {residue_spacing, residue_spacing, 0}};
    while (!points.empty() && std::ssize(points) < length) points = with_segment(points, rng);
    if (points.empty()) continue;
    points.resize(length);
    chains.push_back(
        {fmt::format("generated chain {}", chains.size() + 1), "", points, pg::arange(length).to_vector<pg::Index>()});
  }
  return chains;
}
