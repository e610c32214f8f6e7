// Plain-formula models in pairgrad, for timing against their twins in models.py.
//
//   pairgrad-models NAME [--save FILE.npz] [--profile] [--plan] [--at-once] [--budget MIB] [--seconds S] [--threads N]
//
// Prints one JSON line: the median and best time of a step, its median processor time (with --threads 1, the figure to
// trust on a busy machine), the growth of peak resident memory, and two checksums of the first step: the loss and the
// norm of all gradients. A step is forward, backward and Adam; a *_test is a forward pass.
// --save writes the weights, inputs and first gradients, which `models.py NAME FILE.npz` reads.
#include <cmath>
#include <functional>
#include <map>

#include "steps.hpp"

using namespace wide;
using pg::Index;
using pg::Tensor;

namespace {

// Shared layers

struct FeedForward {
  pg::LayerNorm norm;
  pg::Linear up, down;

  FeedForward(Index c, Index hidden, pg::Rng& rng) : norm(c), up(c, hidden, rng), down(hidden, c, rng) {}
  void visit(pg::Visitor& v) { v("norm", norm), v("up", up), v("down", down); }
  Tensor operator()(const Tensor& x) const { return down(pg::gelu(up(norm(x)))); }
};

// [..., c] -> [..., heads, c / heads]
Tensor split_heads(const Tensor& x, Index heads) { return pg::reshape(x, x.shape().before(-1) + pg::Shape{heads, -1}); }
Tensor merge_heads(const Tensor& x) { return pg::reshape(x, x.shape().before(-2) + pg::Shape{-1}); }

// Molecular energy: Gaussian basis -> pair -> triangle update -> pair-biased attention -> energy

struct MolBlock {
  static constexpr Index heads = 8;
  pg::LayerNorm pair_norm, mid_norm, bias_norm, norm;
  pg::Linear a, a_gate, b, b_gate, pair_out, pair_gate, bias, q, k, v, out;
  FeedForward pair_ff, ff;

  MolBlock(Index c, Index p, pg::Rng& r)
      : pair_norm(p),
        mid_norm(p),
        bias_norm(p),
        norm(c),
        a(p, p, r),
        a_gate(p, p, r),
        b(p, p, r),
        b_gate(p, p, r),
        pair_out(p, p, r),
        pair_gate(p, p, r),
        bias(p, heads, r),
        q(c, c, r),
        k(c, c, r),
        v(c, c, r),
        out(c, c, r),
        pair_ff(p, 2 * p, r),
        ff(c, 2 * c, r) {}
  void visit(pg::Visitor& f) {
    f("pair_norm", pair_norm), f("mid_norm", mid_norm), f("bias_norm", bias_norm), f("norm", norm);
    f("a", a), f("a_gate", a_gate), f("b", b), f("b_gate", b_gate), f("pair_out", pair_out), f("pair_gate", pair_gate);
    f("bias", bias), f("q", q), f("k", k), f("v", v), f("out", out), f("pair_ff", pair_ff), f("ff", ff);
  }
  std::pair<Tensor, Tensor> operator()(Tensor s, Tensor z, const Tensor& mask, const Tensor& pair_mask) const {
    const Tensor y = pair_norm(z);
    const Tensor left = pair_mask * a(y) * pg::sigmoid(a_gate(y)), right = pair_mask * b(y) * pg::sigmoid(b_gate(y));
    z += pg::sigmoid(pair_gate(y)) * pair_out(mid_norm(pg::einsum("bikc,bjkc->bijc", left, right)));
    z += pair_ff(z);
    const Tensor x = norm(s), queries = split_heads(q(x), heads);
    const Tensor logits =
        pg::einsum("bihd,bjhd->bhij", queries, split_heads(k(x), heads)) / std::sqrt(queries.shape()[-1]) +
        pg::permute(bias(bias_norm(z)), {0, 3, 1, 2});
    const Tensor weights = pg::softmax(pg::where(pg::unsqueeze(pg::unsqueeze(mask, 1), 1), logits, -1e9));
    s += out(merge_heads(pg::einsum("bhij,bjhd->bihd", weights, split_heads(v(x), heads))));
    return {s + ff(s), z};
  }
};

struct Mol {
  static constexpr Index elements = 4, basis = 32, c = 64, p = 32;
  pg::Embedding atom, stretch, shift;
  pg::Parameter centres, widths;
  pg::Linear lift, mix, pool, head;
  std::vector<MolBlock> blocks;

  explicit Mol(pg::Rng& r)
      : atom(elements, c, r),
        stretch(elements * elements, 1, r),
        shift(elements * elements, 1, r),
        centres(pg::linspace(0.7, 6, basis)),
        widths(pg::full({basis}, 0.4)),
        lift(basis, p, r),
        mix(p, p, r),
        pool(p, c, r),
        head(c, 1, r) {
    for (int i = 0; i < 2; ++i) blocks.emplace_back(c, p, r);
  }
  void visit(pg::Visitor& v) {
    v("atom", atom), v("stretch", stretch), v("shift", shift), v("centres", centres), v("widths", widths);
    v("lift", lift), v("mix", mix), v("pool", pool), v("head", head), v("blocks", blocks);
  }
  // x [B, N, 3], species [B, N], mask [B, N] -> energies [B]
  Tensor operator()(const Tensor& x, const Tensor& species, const Tensor& mask) const {
    const Tensor pair_mask = pg::unsqueeze(pg::unsqueeze(mask, 2) * pg::unsqueeze(mask, 1), -1);
    const Tensor kind = pg::unsqueeze(species, 2) * elements + pg::unsqueeze(species, 1);
    const Tensor d = pg::sqrt(pg::sum(pg::square(pg::unsqueeze(x, 2) - pg::unsqueeze(x, 1)), -1, true) + 1e-6);
    const Tensor scaled = (1 + 0.05 * stretch(kind)) * d + 0.05 * shift(kind);
    Tensor z = mix(pg::gelu(lift(pg::exp(-0.5 * pg::square((scaled - centres) / widths)))));
    Tensor s = atom(species);
    for (const MolBlock& block : blocks) std::tie(s, z) = block(s, z, mask, pair_mask);
    s += pool(pg::mean(pair_mask * z, 2));
    return pg::sum(mask * pg::squeeze(head(pg::silu(s)), -1), 1);
  }
};

Tensor energy_loss(const Mol& model, const Batch& b) {
  return pg::squared_error(model(b.at("x"), b.at("species"), b.at("mask")), b.at("energy"));
}

Tensor force_loss(const Mol& model, const Batch& b) {
  const auto potential = [&](const Tensor& x) { return model(x, b.at("species"), b.at("mask")); };
  const auto [energy, gradient] = pg::vjp(potential, b.at("x"), pg::ones(b.at("energy").shape()));
  const Tensor squares = pg::square(pg::unsqueeze(b.at("mask"), -1) * (-gradient - b.at("forces")));
  return 0.1 * pg::squared_error(energy, b.at("energy")) + pg::sum(squares) / (3 * pg::sum(b.at("mask")));
}

// 9 to 27 atoms, padded to 27, with random targets.
Batch molecules(Index count, pg::Rng& r) {
  const Tensor mask = pg::cast(pg::arange(27) < 9 + pg::randint({count, 1}, 19, r), pg::DType::float32);
  return {{"x", 2 * pg::randn({count, 27, 3}, r)},
          {"species", pg::randint({count, 27}, 4, r)},
          {"mask", mask},
          {"energy", pg::randn({count}, r)},
          {"forces", pg::randn({count, 27, 3}, r)}};
}

// All-pairs shortest paths, with one layer looped

// The Edge Transformer (Bergen et al. 2021), in three ways to write its sum over l of weight * v1[i,l] * v2[l,j].
enum class Form { paper, one_einsum, broadcast };

struct EdgeLayer {
  static constexpr Index heads = 4;
  pg::LayerNorm norm;
  pg::Linear q, k, v1, v2, out;
  FeedForward ff;
  Form form;

  EdgeLayer(Index c, pg::Rng& r, Form form)
      : norm(c), q(c, c, r), k(c, c, r), v1(c, c, r), v2(c, c, r), out(c, c, r), ff(c, 2 * c, r), form(form) {}
  void visit(pg::Visitor& v) {
    v("norm", norm), v("q", q), v("k", k), v("v1", v1), v("v2", v2), v("out", out), v("ff", ff);
  }
  Tensor operator()(Tensor e) const {
    const Tensor x = norm(e), left = split_heads(v1(x), heads), right = split_heads(v2(x), heads);
    const Tensor logits = pg::einsum("bilhd,bljhd->biljh", split_heads(q(x), heads), split_heads(k(x), heads));
    const Tensor w = pg::softmax(logits / std::sqrt(left.shape()[-1]), 2);
    const Tensor mixed = form == Form::paper
                             ? pg::einsum("biljh,biljhd->bijhd", w, pg::einsum("bilhd,bljhd->biljhd", left, right))
                         : form == Form::one_einsum
                             ? pg::einsum("biljh,bilhd,bljhd->bijhd", w, left, right)
                             : pg::sum(pg::unsqueeze(w, -1) * pg::unsqueeze(left, 3) * pg::unsqueeze(right, 1), 2);
    e += out(merge_heads(mixed));
    return e + ff(e);
  }
};

struct EdgeTransformer {
  static constexpr Index c = 64;
  pg::Linear encode, decode;
  EdgeLayer layer;

  EdgeTransformer(pg::Rng& r, Form form) : encode(3, c, r), decode(c, 1, r), layer(c, r, form) {}
  void visit(pg::Visitor& v) { v("encode", encode), v("decode", decode), v("layer", layer); }
  Tensor operator()(const Tensor& edges) const {
    Tensor e = encode(edges);
    for (int loop = 0; loop < 8; ++loop) e = layer(e);
    return pg::squeeze(decode(e), -1);
  }
};

// The CLRS triplet processor (Ibarz et al. 2022): the maximum over k of a sum of node and edge terms.
struct Triplet {
  static constexpr Index c = 64, t = 8;
  pg::Linear encode, decode, ti, tj, tk, tij, tik, tkj, edge_out, from, to, along, message, self, node_out;
  pg::LayerNorm edge_norm, node_norm;

  explicit Triplet(pg::Rng& r)
      : encode(3, c, r),
        decode(c, 1, r),
        ti(c, t, r),
        tj(c, t, r),
        tk(c, t, r),
        tij(c, t, r),
        tik(c, t, r),
        tkj(c, t, r),
        edge_out(t, c, r),
        from(c, c, r),
        to(c, c, r),
        along(c, c, r),
        message(c, c, r),
        self(c, c, r),
        node_out(c, c, r),
        edge_norm(c),
        node_norm(c) {}
  void visit(pg::Visitor& v) {
    v("encode", encode), v("decode", decode), v("ti", ti), v("tj", tj), v("tk", tk), v("tij", tij), v("tik", tik);
    v("tkj", tkj), v("edge_out", edge_out), v("sender", from), v("receiver", to), v("along", along);
    v("message", message), v("own", self), v("node_out", node_out), v("edge_norm", edge_norm),
        v("node_norm", node_norm);
  }
  Tensor operator()(const Tensor& edges) const {
    using pg::unsqueeze;
    Tensor e = encode(edges), h = pg::mean(e, 2);
    for (int loop = 0; loop < 8; ++loop) {
      const Tensor triplets =  // [B, i, k, j, t]
          unsqueeze(unsqueeze(ti(h), 2), 3) + unsqueeze(unsqueeze(tk(h), 1), 3) + unsqueeze(unsqueeze(tj(h), 1), 2) +
          unsqueeze(tij(e), 2) + unsqueeze(tik(e), 3) + unsqueeze(tkj(e), 1);
      const Tensor messages = message(pg::relu(unsqueeze(from(h), 1) + unsqueeze(to(h), 2) + along(e)));
      h = node_norm(pg::relu(self(h) + node_out(pg::max(messages, 2))));
      e = edge_norm(e + pg::relu(edge_out(pg::max(triplets, 2))));
    }
    return pg::squeeze(decode(e), -1);
  }
};

// Random undirected graphs: edges [B, n, n, 3] (weight, adjacency as +-1, identity), and distances capped at 3.
Batch graphs(Index count, Index n, pg::Rng& r) {
  const auto symmetric = [&] {
    const Tensor u = pg::triu(pg::rand({count, n, n}, r), 1);
    return u + pg::transpose(u);
  };
  const Tensor eye = pg::broadcast_to(pg::eye(n), {count, n, n}), weight = symmetric();
  const Tensor adjacent = (1 - eye) * (symmetric() < 5.0 / n);
  Tensor d = (1 - eye) * pg::where(adjacent, weight, 3);
  for (Index reach = 1; reach < n; reach *= 2) d = pg::min(pg::unsqueeze(d, 3) + pg::unsqueeze(d, 1), 2);
  return {{"edges", pg::stack({weight * adjacent, 2 * adjacent - 1, eye}, -1)}, {"distances", d}};
}

template <class Model>
Tensor path_loss(const Model& model, const Batch& b) {
  return pg::squared_error(model(b.at("edges")), b.at("distances"));
}

// An MSA block, after AlphaFold 3: outer product mean -> pair-weighted averaging -> SwiGLU transition

struct MsaBlock {
  static constexpr Index c = 64, p = 64, outer = 32, heads = 8;
  pg::LayerNorm outer_norm, norm, pair_norm, wide_norm;
  pg::Linear left, right, outer_out, value, logits, gate, out, up, up_gate, down;

  explicit MsaBlock(pg::Rng& r)
      : outer_norm(c),
        norm(c),
        pair_norm(p),
        wide_norm(c),
        left(c, outer, r),
        right(c, outer, r),
        outer_out(outer * outer, p, r),
        value(c, c, r),
        logits(p, heads, r),
        gate(c, c, r),
        out(c, c, r),
        up(c, 4 * c, r),
        up_gate(c, 4 * c, r),
        down(4 * c, c, r) {}
  void visit(pg::Visitor& v) {
    v("outer_norm", outer_norm), v("norm", norm), v("pair_norm", pair_norm), v("wide_norm", wide_norm);
    v("left", left), v("right", right), v("outer_out", outer_out), v("value", value), v("logits", logits);
    v("gate", gate), v("out", out), v("up", up), v("up_gate", up_gate), v("down", down);
  }
  // m [S, N, c], z [N, N, p] -> the same
  std::pair<Tensor, Tensor> operator()(Tensor m, Tensor z) const {
    Tensor x = outer_norm(m);
    z += outer_out(merge_heads(pg::einsum("sia,sjb->ijab", left(x), right(x)) / m.shape()[0]));
    x = norm(m);
    const Tensor weights = pg::softmax(logits(pair_norm(z)), 1);
    m += out(pg::sigmoid(gate(x)) * merge_heads(pg::einsum("ijh,sjhd->sihd", weights, split_heads(value(x), heads))));
    x = wide_norm(m);
    return {m + down(pg::silu(up_gate(x)) * up(x)), z};
  }
};

Tensor msa_loss(const MsaBlock& model, const Batch& b) {
  const auto [m, z] = model(b.at("msa"), b.at("pair"));
  return pg::squared_error(m, b.at("msa_target")) + pg::squared_error(z, b.at("pair_target"));
}

Batch alignment(Index sequences, Index n, pg::Rng& r) {
  const pg::Shape msa{sequences, n, MsaBlock::c}, pair{n, n, MsaBlock::p};
  return {{"msa", pg::randn(msa, r)},
          {"pair", pg::randn(pair, r)},
          {"msa_target", pg::randn(msa, r)},
          {"pair_target", pg::randn(pair, r)}};
}

// Ordinary models

struct Mlp {
  pg::Linear first, second;

  explicit Mlp(pg::Rng& r) : first(784, 256, r), second(256, 10, r) {}
  void visit(pg::Visitor& v) { v("first", first), v("second", second); }
  Tensor operator()(const Tensor& x) const { return second(pg::relu(first(x))); }
};

struct Gru {
  static constexpr Index c = 128;
  pg::Embedding embed;
  pg::Linear input, hidden, head;

  explicit Gru(pg::Rng& r) : embed(64, c, r), input(c, 3 * c, r), hidden(c, 3 * c, r), head(c, 64, r) {}
  void visit(pg::Visitor& v) { v("embed", embed), v("input", input), v("hidden", hidden), v("head", head); }
  Tensor operator()(const Tensor& tokens) const {
    const Tensor inputs = input(embed(tokens));
    Tensor h = pg::zeros({tokens.shape()[0], c}, inputs.dtype());
    std::vector<Tensor> states;
    for (Index t = 0; t < tokens.shape()[1]; ++t) {
      const auto x = pg::chunk(pg::select(inputs, 1, t), 3, -1), y = pg::chunk(hidden(h), 3, -1);
      const Tensor reset = pg::sigmoid(x[0] + y[0]), keep = pg::sigmoid(x[1] + y[1]);
      h = (1 - keep) * pg::tanh(x[2] + reset * y[2]) + keep * h;
      states.push_back(h);
    }
    return head(pg::stack(states, 1));
  }
};

struct GptBlock {
  pg::LayerNorm norm;
  pg::Linear qkv, out;
  FeedForward ff;

  GptBlock(Index c, pg::Rng& r) : norm(c), qkv(c, 3 * c, r), out(c, c, r), ff(c, 4 * c, r) {}
  void visit(pg::Visitor& v) { v("norm", norm), v("qkv", qkv), v("out", out), v("ff", ff); }
  Tensor operator()(Tensor x) const {
    auto parts = pg::chunk(qkv(norm(x)), 3, -1);
    for (Tensor& part : parts) part = pg::transpose(split_heads(part, 4), 1, 2);
    const Tensor y = pg::attention(parts[0], parts[1], parts[2], {.causal = true});
    x += out(merge_heads(pg::transpose(y, 1, 2)));
    return x + ff(x);
  }
};

struct Gpt {
  static constexpr Index c = 128;
  pg::Embedding embed, position;
  pg::LayerNorm norm;
  pg::Linear head;
  std::vector<GptBlock> blocks;

  explicit Gpt(pg::Rng& r) : embed(64, c, r), position(128, c, r), norm(c), head(c, 64, r) {
    for (int i = 0; i < 4; ++i) blocks.emplace_back(c, r);
  }
  void visit(pg::Visitor& v) {
    v("embed", embed), v("position", position), v("norm", norm), v("head", head), v("blocks", blocks);
  }
  Tensor operator()(const Tensor& tokens) const {
    Tensor x = embed(tokens) + position(pg::arange(tokens.shape()[1]));
    for (const GptBlock& block : blocks) x = block(x);
    return head(norm(x));
  }
};

Batch text(Index count, Index n, pg::Rng& r) {
  return {{"x", pg::randint({count, n}, 64, r)}, {"y", pg::randint({count, n}, 64, r)}};
}

template <class Model>
Tensor class_loss(const Model& model, const Batch& b) {
  return pg::cross_entropy(model(b.at("x")), b.at("y"));
}

}  // namespace

int main(int argc, char** argv) try {
  arguments.assign(argv + 1, argv + argc);
  if (flag("--threads")) pg::set_threads(std::stoi(option("--threads", "")));
  pg::Rng r(0), data(1);
  const auto edge = [&](Form form, Index count, Index n) {
    run(EdgeTransformer(r, form), graphs(count, n, data), path_loss<EdgeTransformer>);
  };
  const std::map<std::string, std::function<void()>> cases{
      {"mol_energy", [&] { run(Mol(r), molecules(32, data), energy_loss); }},
      {"mol_forces", [&] { run(Mol(r), molecules(32, data), force_loss); }},
      {"edge", [&] { edge(Form::paper, 32, 16); }},
      {"edge_einsum3", [&] { edge(Form::one_einsum, 32, 16); }},
      {"edge_broadcast", [&] { edge(Form::broadcast, 32, 16); }},
      {"edge_test", [&] { edge(Form::paper, 2, 64); }},
      {"edge_einsum3_test", [&] { edge(Form::one_einsum, 2, 64); }},
      {"edge_broadcast_test", [&] { edge(Form::broadcast, 2, 64); }},
      {"triplet", [&] { run(Triplet(r), graphs(32, 16, data), path_loss<Triplet>); }},
      {"triplet_test", [&] { run(Triplet(r), graphs(8, 64, data), path_loss<Triplet>); }},
      {"msa", [&] { run(MsaBlock(r), alignment(64, 96, data), msa_loss); }},
      {"mlp",
       [&] {
         run(Mlp(r), {{"x", pg::randn({128, 784}, data)}, {"y", pg::randint({128}, 10, data)}}, class_loss<Mlp>);
       }},
      {"gru", [&] { run(Gru(r), text(32, 100, data), class_loss<Gru>); }},
      {"gpt", [&] { run(Gpt(r), text(16, 128, data), class_loss<Gpt>); }},
  };
  if (arguments.empty() || !cases.contains(arguments[0])) {
    std::cerr << "usage: pairgrad-models NAME, where NAME is one of";
    for (const auto& [name, function] : cases) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }
  cases.at(arguments[0])();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "pairgrad-models: " << error.what() << '\n';
  return 1;
}
