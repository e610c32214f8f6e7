// Learns the lengths of all shortest paths in a graph, with the triplet processor of Ibarz et al. (2022), and is then
// tested on graphs two and three times as large as any that it saw.
//
// The shortest path from i to j is the best, over k, of that from i to k followed by that from k to j. The layer has
// that form: a maximum over k of a sum of terms for the nodes and the edges of each triangle.
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;
using pg::Index;
using pg::rearrange;
using pg::Tensor;

namespace {

constexpr Index c = 32, t = 8;
constexpr double far = 3;  // The length that stands for no path

struct TripletLayer {
  pg::Rng rng;
  pg::Linear ti{c, t, rng}, tj{c, t, rng}, tk{c, t, rng}, tij{c, t, rng}, tik{c, t, rng}, tkj{c, t, rng};
  pg::Linear from{c, c, rng}, to{c, c, rng}, along{c, c, rng}, message{c, c, rng}, own{c, c, rng};
  pg::Linear node_out{c, c, rng}, edge_out{t, c, rng};
  pg::LayerNorm node_norm{c}, edge_norm{c};

  void visit(pg::Visitor& v) {
    v("ti", ti), v("tj", tj), v("tk", tk), v("tij", tij), v("tik", tik), v("tkj", tkj);
    v("from", from), v("to", to), v("along", along), v("message", message), v("own", own);
    v("node_out", node_out), v("edge_out", edge_out), v("node_norm", node_norm), v("edge_norm", edge_norm);
  }

  // The nodes h [b, n, c] and the edges e [b, n, n, c] -> the same
  std::pair<Tensor, Tensor> operator()(const Tensor& h, const Tensor& e) const {
    const Tensor triplets = rearrange(ti(h), "b i t -> b i 1 1 t") + rearrange(tk(h), "b k t -> b 1 k 1 t") +
                            rearrange(tj(h), "b j t -> b 1 1 j t") + rearrange(tij(e), "b i j t -> b i 1 j t") +
                            rearrange(tik(e), "b i k t -> b i k 1 t") + rearrange(tkj(e), "b k j t -> b 1 k j t");
    const Tensor ends = rearrange(from(h), "b j c -> b 1 j c") + rearrange(to(h), "b i c -> b i 1 c");
    const Tensor messages = message(pg::relu(ends + along(e)));
    return {node_norm(pg::relu(own(h) + node_out(pg::max(messages, 2)))),
            edge_norm(e + pg::relu(edge_out(pg::max(triplets, 2))))};
  }
};

struct Model {
  pg::Linear encode, decode;
  TripletLayer layer;

  explicit Model(pg::Rng& rng) : encode(1, c, rng), decode(c, 1, rng), layer{pg::Rng(rng.bits())} {}
  void visit(pg::Visitor& v) { v("encode", encode), v("decode", decode), v("layer", layer); }

  // The edges' lengths [b, n, n] -> those of the shortest paths. Each round can double the edges in a path.
  Tensor operator()(const Tensor& lengths) const {
    Tensor e = encode(pg::unsqueeze(lengths, -1)), h = pg::max(e, 2);
    for (int round = 0; round < 4; ++round) std::tie(h, e) = layer(h, e);
    return pg::squeeze(decode(e), -1);
  }
};

// Random graphs with about four edges at each node: the edges' lengths, and those of the shortest paths.
std::pair<Tensor, Tensor> graphs(Index count, Index n, pg::Rng& rng) {
  const auto symmetric = [&] {
    const Tensor upper = pg::triu(pg::rand({count, n, n}, rng), 1);
    return upper + pg::transpose(upper);
  };
  const Tensor is_missing = symmetric() > 4.0 / static_cast<double>(n);
  const Tensor lengths = pg::masked_fill(symmetric(), is_missing, far);
  Tensor paths = lengths;
  for (Index edges = 1; edges < n; edges *= 2)
    paths = pg::min(rearrange(paths, "b i k -> b i k 1") + rearrange(paths, "b k j -> b 1 k j"), 2);
  return {lengths, paths};
}

}  // namespace

int main() {
  pg::Rng rng(0);
  Model model(rng);
  constexpr Index steps = 2000;
  pg::Adam adam(model, {.learning_rate = 5e-3, .max_gradient_norm = 1, .schedule = pg::warmup_cosine(20, steps)});
  for (Index step = 0; step < steps; ++step) {
    const auto [lengths, paths] = graphs(8, 6 + rng.below(5), rng);
    pg::Tape tape;
    adam.step(tape.backward(pg::l1_loss(model(lengths), paths)));
  }

  bool has_learnt = true;
  for (const Index n : {10, 20, 30}) {
    const auto [lengths, paths] = graphs(16, n, rng);
    const double error = pg::l1_loss(model(lengths), paths).item();
    // The guess to beat is an edge's own length, or else the mean length of the paths.
    const double guess = pg::l1_loss(pg::where(lengths < far, lengths, pg::mean(paths)), paths).item();
    fmt::print("{} nodes: a mean error of {:.3f}, against {:.3f} for a guess\n", n, error, guess);
    has_learnt = has_learnt && error < guess / 3;
  }
  return has_learnt ? 0 : 1;
}
