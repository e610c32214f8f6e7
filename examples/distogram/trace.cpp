#include "trace.hpp"

#include <regex>

namespace {

constexpr pg::Index refining_steps = 200;

// Classical scaling: the leading eigenvectors of the centred products that the distances imply.
pg::Tensor first_guess(const pg::Tensor& distances) {
  const pg::Tensor squares = pg::square(distances);
  const pg::Tensor means = pg::mean(squares, -1, true);
  const auto [values, vectors] = pg::eigh((means + pg::transpose(means) - pg::mean(means) - squares) / 2);
  const pg::Index kept = std::min<pg::Index>(3, values.size());
  return pg::pad(pg::slice(vectors * pg::sqrt(pg::relu(values)), -1, -kept), -1, 0, 3 - kept);
}

struct Points {
  pg::Parameter at;
  void visit(pg::Visitor& v) { v("at", at); }
};

// A pair counts by how sure the model is of it. One in the last bin may lie any further apart.
pg::Tensor refined(const pg::Tensor& start, const Prediction& prediction) {
  const pg::Tensor weights = 1 / (prediction.variances + 0.1);
  const pg::Tensor reach = pg::where(prediction.distances > last_bin_centre - 3, last_bin_centre, 1e9);
  const Points points{pg::Parameter(start)};
  pg::Adam adam(points, {.learning_rate = 1, .schedule = pg::cosine(refining_steps)});
  for (pg::Index step = 0; step < refining_steps; ++step) {
    pg::Tape tape;
    const pg::Tensor errors = pg::minimum(pg::cdist(points.at, points.at), reach) - prediction.distances;
    adam.step(tape.backward(pg::sum(weights * pg::square(errors))));
  }
  return pg::stop_gradient(points.at);
}

// Positive for a natural protein: four residues in a row twist to the right in a helix, where the first touches the
// last, and to the left in a strand.
double handedness(const pg::Tensor& trace, const Example& example) {
  const pg::Index count = trace.shape()[0] - 3;
  if (count <= 0) return 0;
  const pg::Tensor bonds = pg::slice(trace, 0, 1) - pg::slice(trace, 0, 0, -1);
  const pg::Tensor directions = bonds / (pg::norm(bonds, 2, -1, true) + 1e-6);
  const auto nth = [&](pg::Index n) { return pg::slice(directions, 0, n, n + count); };
  const pg::Tensor twists = pg::sum(pg::cross(nth(0), nth(1)) * nth(2), -1);
  const auto first_to_last = [&](const pg::Tensor& pairs) {
    return pg::diagonal(pg::slice(pg::slice(pairs, 0, 0, count), 1, 3), 0, 1);
  };
  const pg::Tensor has_no_gap = first_to_last(example.offsets) == most_offset - 3;
  return pg::sum(has_no_gap * pg::where(first_to_last(example.contacts), twists, -twists)).item();
}

// `trace`, moved and turned, but never mirrored, to lie as near as it can to `target`: Kabsch's method.
pg::Tensor superposed(const pg::Tensor& trace, const pg::Tensor& target) {
  const pg::Tensor centred = pg::cast(trace - pg::mean(trace, 0), target.dtype());
  const auto [u, s, vh] = pg::svd(pg::matmul(pg::transpose(centred), target - pg::mean(target, 0)));
  const pg::Tensor unmirrored = u * pg::where(pg::arange(3) == 2, pg::det(pg::matmul(u, vh)), 1);
  return pg::matmul(centred, pg::matmul(unmirrored, vh)) + pg::mean(target, 0);
}

bool fits_pdb(const ResidueName& residue) {
  static const std::regex form(R"([A-Za-z0-9]{1,3} (-\d{1,3}|\d{1,4})[A-Za-z]?)");
  return std::regex_match(residue.kind + ' ' + residue.number, form);
}

}  // namespace

pg::Tensor trace_of(const Prediction& prediction, const Example& example, const Chain& chain) {
  const pg::Tensor points = refined(first_guess(prediction.distances), prediction);
  const pg::Tensor trace = (points - pg::mean(points, 0)) * (handedness(points, example) < 0 ? -1 : 1);
  return chain.points.empty() ? trace : superposed(trace, trace_of(chain));
}

pg::Tensor trace_of(const Chain& chain) {
  std::vector<double> values;
  for (const Point& point : chain.points) values.insert(values.end(), point.begin(), point.end());
  return pg::tensor(values, pg::Shape{std::ssize(chain.points), 3});
}

double rmsd(const pg::Tensor& trace, const Chain& chain) {
  return pg::sqrt(3 * pg::squared_error(trace, trace_of(chain))).item();
}

std::string as_pdb(const pg::Tensor& trace, const Chain& chain) {
  const bool is_named = !chain.residues.empty() && std::all_of(chain.residues.begin(), chain.residues.end(), fits_pdb);
  const char letter = chain.name.size() == 1 && std::isalnum(chain.name[0] & 0xff) != 0 ? chain.name[0] : 'A';
  const bool fits = pg::all(trace > -999 && trace < 9999).item() != 0;
  const std::vector<double> at = (fits ? trace : trace - pg::mean(trace, 0)).to_vector();
  std::string atoms;
  std::string bonds;  // Viewers join only CAs by themselves.
  for (std::size_t i = 0; i < at.size() / 3; ++i) {
    ResidueName residue = is_named ? chain.residues[i] : ResidueName{"UNK", std::to_string((i + 1) % 10'000), "CB"};
    if (std::isdigit(residue.number.back()) != 0) residue.number += ' ';
    atoms += fmt::format("ATOM  {:5}  {:<3} {:>3} {}{:>5}   {:8.3f}{:8.3f}{:8.3f}  1.00  0.00           C\n", i + 1,
                         residue.atom, residue.kind, letter, residue.number, at[3 * i], at[3 * i + 1], at[3 * i + 2]);
    if (i > 0 && (chain.positions.empty() || chain.positions[i] == chain.positions[i - 1] + 1))
      bonds += fmt::format("CONECT{:5}{:5}\n", i, i + 1);
  }
  return fmt::format("{}\n{}{}END\n", trace_remark, atoms, bonds);
}
