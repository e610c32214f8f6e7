// A force field: a pair model gives a molecule's energy, and the forces on its atoms are minus that energy's gradient.
// Training on forces therefore takes a gradient of a gradient.
//
//   example-force_field TRAIN.npz TEST.npz RUN [--resume | --overwrite]
//
// The files are in rMD17's layout, in any one system of units: nuclear_charges [N], coords and forces [frames, N, 3],
// and energies [frames]. With no arguments it learns a made-up potential.
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;
using pg::Index;
using pg::Tensor;

// Standard atomic weights in daltons, from hydrogen on.
const std::vector<double> atomic_weights{
    1.008, 4.003, 6.94,  9.012, 10.81, 12.01, 14.01, 16.00, 19.00, 20.18, 22.99, 24.31, 26.98, 28.09, 30.97,
    32.06, 35.45, 39.95, 39.10, 40.08, 44.96, 47.87, 50.94, 52.00, 54.94, 55.85, 58.93, 58.69, 63.55, 65.38,
    69.72, 72.63, 74.92, 78.97, 79.90, 83.80, 85.47, 87.62, 88.91, 91.22, 92.91, 95.95, 97,    101.1, 102.9,
    106.4, 107.9, 112.4, 114.8, 118.7, 121.8, 127.6, 126.9, 131.3, 132.9, 137.3, 138.9, 140.1, 140.9, 144.2,
    145,   150.4, 152.0, 157.3, 158.9, 162.5, 164.9, 167.3, 168.9, 173.0, 175.0, 178.5, 180.9, 183.8, 186.2,
    190.2, 192.2, 195.1, 197.0, 200.6, 204.4, 207.2, 209.0, 209,   210,   222,   223,   226,   227,   232.0,
    231.0, 238.0, 237,   244,   243,   247,   247,   251,   252,   257,   258,   259,   266};

// Snapshots of one molecule. The floats are float64, since energies often differ only in their last digits.
struct Frames {
  Tensor charges, coords, forces, energies;

  Index count() const { return coords.shape()[0]; }
};

Frames read_frames(const std::string& path) {
  const std::set<std::string> names{"nuclear_charges", "coords", "forces", "energies"};
  const pg::Arrays file =
      pg::load_arrays(path, {.wanted = [&](const std::string& name) { return names.contains(name); }});
  const auto read = [&](const std::string& name) {
    pg::require(file.tensors.contains(name), "{} has no array \"{}\"", path, name);
    Tensor x = pg::cast(file[name], pg::DType::float64);
    pg::require(pg::all(x * 0 == 0).item() != 0, "{}: {} holds a NaN or an infinity", path, name);
    return x;
  };
  Frames frames{read("nuclear_charges"), read("coords"), read("forces"), read("energies")};
  const Tensor& z = frames.charges;
  pg::require(
      z.rank() == 1 && z.size() > 1 && pg::all(z == pg::floor(z) && z >= 1 && z <= atomic_weights.size()).item() != 0,
      "{}: nuclear_charges must list two or more atomic numbers from 1 to {}", path, atomic_weights.size());
  const pg::Shape shape{frames.energies.size(), z.size(), 3};
  pg::require(frames.coords.shape() == shape && frames.forces.shape() == shape && shape[0] > 0,
              "{}: with {} energies and {} atoms, coords {} and forces {} must both be {}, and not empty", path,
              shape[0], shape[1], frames.coords.shape(), frames.forces.shape(), shape);
  const Tensor coincide = pg::cdist(frames.coords, frames.coords) + pg::eye(z.size()) == 0;
  pg::require(pg::any(coincide).item() == 0, "{}: two atoms have the same coords", path);
  frames.energies = pg::reshape(frames.energies, {-1});
  return frames;
}

// Three-body terms come from the triangle multiplication: the pair (i, j) hears from every third atom k.
struct Block {
  pg::LayerNorm norm, centre_norm, wide_norm;
  pg::Linear left, right, left_gate, right_gate, output, gate, widen, narrow;

  Block(Index c, pg::Rng& rng)
      : norm(c),
        centre_norm(c),
        wide_norm(c),
        left(c, c, rng),
        right(c, c, rng),
        left_gate(c, c, rng),
        right_gate(c, c, rng),
        output(c, c, rng, {.init = pg::Init::zero}),
        gate(c, c, rng),
        widen(c, 2 * c, rng),
        narrow(2 * c, c, rng, {.init = pg::Init::zero}) {}

  void visit(pg::Visitor& v) {
    v("norm", norm);
    v("centre_norm", centre_norm);
    v("wide_norm", wide_norm);
    v("left", left);
    v("right", right);
    v("left_gate", left_gate);
    v("right_gate", right_gate);
    v("output", output);
    v("gate", gate);
    v("widen", widen);
    v("narrow", narrow);
  }

  // `nearness` fades with the distance, so that far atoms count for little.
  Tensor operator()(Tensor pair, const Tensor& nearness) const {
    const Tensor x = norm(pair);
    const Tensor a = nearness * left(x) * pg::sigmoid(left_gate(x));
    const Tensor b = nearness * right(x) * pg::sigmoid(right_gate(x));
    pair += pg::sigmoid(gate(x)) * output(centre_norm(pg::einsum("bikc,bjkc->bijc", a, b)));
    return pair + narrow(pg::silu(widen(wide_norm(pair))));  // Not relu, whose forces would jump.
  }
};

// Positions [B, N, 3] -> energies [B]. It sees only distances and elements, so moving or turning the molecule, or
// swapping two like atoms, changes nothing.
struct Energy {
  static constexpr Index channels = 32, bumps = 16;
  Tensor kinds;  // [N, N]: a number for each pair of elements, and for an atom paired with itself
  pg::Embedding embed;
  pg::Linear lift, hidden, head;
  std::vector<Block> blocks;

  Energy(const Tensor& charges, pg::Rng& rng)
      : kinds(kinds_of_pairs(charges)),
        embed(static_cast<Index>(pg::max(kinds).item()) + 1, channels, rng),
        lift(bumps, channels, rng),
        hidden(channels, channels, rng),
        head(channels, 1, rng, {.init = pg::Init::zero}),
        blocks{{channels, rng}, {channels, rng}} {}

  static Tensor kinds_of_pairs(const Tensor& charges) {
    const std::vector<double> all = charges.to_vector();
    const std::set<double> distinct(all.begin(), all.end());
    const Tensor element = pg::bucketize(charges, pg::tensor(std::vector(distinct.begin(), distinct.end())));
    return (pg::unsqueeze(element, 1) * distinct.size() + element) * 2 + pg::eye(charges.size(), pg::DType::int64);
  }

  void visit(pg::Visitor& v) {
    v("kinds", kinds);
    v("embed", embed);
    v("lift", lift);
    v("hidden", hidden);
    v("head", head);
    v("block", blocks);
  }

  Tensor operator()(const Tensor& positions) const {
    const Tensor distances = pg::unsqueeze(pg::cdist(positions, positions) + pg::eye(kinds.shape()[0]), -1);
    // Gaussian bumps, evenly spaced in the inverse distance, and so densest where the bonds are.
    const Tensor basis = pg::exp(-50 * pg::square(1 / distances - pg::linspace(0.1, 1.2, bumps)));
    const Tensor nearness = pg::exp(distances / -2);
    Tensor pair = 0.3 * embed(kinds) + lift(basis);
    for (const Block& block : blocks) pair = block(pair, nearness);
    const Tensor atoms = pg::sum(nearness * pair, 2);
    return pg::sum(head(pg::silu(hidden(atoms))), {1, 2});
  }
};

// The frames' energies are independent, so the gradient of their sum holds each frame's forces.
template <class Potential>
std::pair<Tensor, Tensor> energies_and_forces(const Potential& potential, const Tensor& positions) {
  const auto [energies, gradient] = pg::vjp(potential, positions, pg::ones({positions.shape()[0]}));
  return {energies, -gradient};
}

// The model works in the molecule's own units, so that the file's do not matter.
struct Units {
  double length, force, energy;

  explicit Units(const Frames& frames) {
    const Tensor is_same = pg::eye(frames.charges.size(), pg::DType::boolean);
    const Tensor nearest = pg::min(pg::where(is_same, HUGE_VAL, pg::cdist(frames.coords, frames.coords)), -1);
    length = pg::mean(nearest).item() / 1.1;  // About an ångström, in a molecule with hydrogen
    force = std::sqrt(pg::mean(pg::square(frames.forces)).item());
    pg::require(force > 0, "the training forces are all zero");
    energy = force * length;
  }

  Tensor positions(const Tensor& coords) const {
    return pg::cast((coords - pg::mean(coords, -2, true)) / length, pg::DType::float32);
  }
};

// The model's energies less the true ones, and likewise the forces, in the file's units.
std::pair<Tensor, Tensor> errors_of(const Energy& model, const Units& units, const Frames& frames) {
  const pg::NoGrad paused;
  std::vector<Tensor> energies, forces;
  for (Index first = 0; first < frames.count(); first += 32) {
    const Tensor coords = pg::slice(frames.coords, 0, first, std::min(first + 32, frames.count()));
    const auto [energy, force] = energies_and_forces(model, units.positions(coords));
    energies.push_back(pg::cast(energy, pg::DType::float64) * units.energy);
    forces.push_back(pg::cast(force, pg::DType::float64) * units.force);
  }
  return {pg::concatenate(energies) - frames.energies, pg::concatenate(forces) - frames.forces};
}

void fit(Energy& model, const Units& units, const Frames& frames, const pg::TrainOptions& options) {
  const Tensor positions = units.positions(frames.coords);
  const Tensor forces = pg::cast(frames.forces / units.force, pg::DType::float32);
  const Tensor energies = pg::cast((frames.energies - pg::mean(frames.energies)) / units.energy, pg::DType::float32);
  const auto loss = [&](Index /*step*/, pg::Rng& rng) {
    const Tensor batch = pg::randint({8}, frames.count(), rng);
    const auto [energy, force] = energies_and_forces(model, pg::gather(positions, batch));
    const Tensor misses = energy - pg::gather(energies, batch);  // The zero of energy is arbitrary.
    return pg::mean(pg::norm(force - pg::gather(forces, batch), 2, -1)) +
           0.1 * pg::mean(pg::abs(misses - pg::mean(misses)));
  };
  pg::Adam adam(model, {.learning_rate = 5e-3,
                        .beta2 = 0.99,
                        .max_gradient_norm = 1,
                        .schedule = pg::warmup_cosine(options.steps / 20, options.steps)});
  pg::train(model, adam, loss, options);
}

// Near a minimum the energy is a sum of springs. The eigenvalues of its Hessian, weighed by the atoms' masses, are
// their squared angular frequencies. Six are about zero, or five in a straight molecule, as moving or turning costs
// nothing.
std::vector<double> vibrations(const Energy& model, const Units& units, const Frames& frames) {
  const pg::NoGrad paused;
  const auto energy = [&](const Tensor& x) { return pg::sum(model(pg::reshape(x, {1, -1, 3}))); };
  Tensor x = pg::reshape(units.positions(pg::gather(frames.coords, pg::argmin(frames.energies))), {-1});
  const double stiffest = pg::max(pg::eigh(pg::hessian(energy, x))[0]).item();
  Tensor velocity = pg::zeros_like(x);
  for (int step = 0; step < 500; ++step) {  // From the lowest frame, it rolls downhill.
    velocity = 0.9 * velocity - pg::grad(energy, x) * (0.5 / stiffest);
    x += velocity;
  }
  const Tensor masses = pg::gather(pg::tensor(atomic_weights), pg::cast(frames.charges, pg::DType::int64) - 1);
  const Tensor roots = pg::sqrt(pg::gather(masses, pg::cast(pg::arange(x.size()) / 3, pg::DType::int64)));
  const Tensor springs = pg::hessian(energy, x) * (units.force / units.length);
  const Tensor squares = pg::eigh(springs / roots / pg::unsqueeze(roots, 1))[0];
  return pg::where(squares < 0, -pg::sqrt(-squares), pg::sqrt(squares)).to_vector();
}

// A shaken tetrahedron of springs, with a term for each triangle that no sum over pairs can give.
Frames made_up_frames(pg::Rng& rng) {
  const auto potential = [](const Tensor& x) {
    const Tensor stretch = (pg::cdist(x, x) - 1.4) * (1 - pg::eye(4));
    const Tensor triangles = pg::einsum("bij,bjk,bki->b", stretch, stretch, stretch);
    return pg::sum(pg::square(stretch), {1, 2}) + 3 * triangles;
  };
  const Tensor corners = pg::tensor({{1, 1, 1}, {1, -1, -1}, {-1, 1, -1}, {-1, -1, 1}}) * 0.5;
  const Tensor coords = corners + 0.1 * pg::randn({256, 4, 3}, rng, pg::DType::float64);
  const auto [energies, forces] = energies_and_forces(potential, coords);
  return {pg::full({4}, 15), coords, forces, energies};
}

int main(int argc, char** argv) try {
  const std::string mode = argc == 5 ? argv[4] : "";
  const bool is_demo = argc == 1;
  pg::require(is_demo || argc == 4 || mode == "--resume" || mode == "--overwrite",
              "usage: {} [TRAIN.npz TEST.npz RUN [--resume | --overwrite]]", argv[0]);
  pg::Rng rng(0);
  const Frames train = is_demo ? made_up_frames(rng) : read_frames(argv[1]);
  const Frames test = is_demo ? made_up_frames(rng) : read_frames(argv[2]);
  pg::require(train.charges.to_vector() == test.charges.to_vector(),
              "the two files must have the same nuclear_charges, in the same order");

  const Units units(train);
  Energy model(train.charges, rng);
  const std::filesystem::path out =
      is_demo ? std::filesystem::temp_directory_path() / fmt::format("force-field-{}", getpid()) : argv[3];
  const pg::ExistingRun existing = mode.empty()         ? pg::ExistingRun::refuse
                                   : mode == "--resume" ? pg::ExistingRun::resume
                                                        : pg::ExistingRun::overwrite;
  fit(model, units, train,
      {.out = out,
       .existing = existing,
       .steps = is_demo ? 1000 : 11000,
       .checkpoint_every = 1000,
       .settings = {{"length_unit", fmt::to_string(units.length)}, {"energy_unit", fmt::to_string(units.energy)}}});
  if (is_demo) std::filesystem::remove_all(out);

  fmt::print("vibrations: {:.2f}\n", fmt::join(vibrations(model, units, train), " "));
  fmt::print(
      "For wavenumbers in 1/cm, multiply by 521.5 if the file is in eV and Å, or by 108.6 for kcal/mol and Å.\n");
  const Tensor zero_of_energy = pg::mean(errors_of(model, units, train).first);
  const auto [energy_errors, force_errors] = errors_of(model, units, test);
  const double force_mae = pg::mean(pg::abs(force_errors)).item();
  fmt::print("{{\"force_mae\": {:.6g}, \"energy_mae\": {:.6g}}}\n", force_mae,
             pg::mean(pg::abs(energy_errors - zero_of_energy)).item());
  return !is_demo || force_mae < 0.03 * units.force ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
