// Times every family of pairgrad's operations. operations.py is its PyTorch twin, with the same cells and inputs.
//
//   pairgrad-operations [REGEX [SECONDS [NxC...]]]
//
// Prints "name<TAB>microseconds<TAB>checksums" for each cell that REGEX matches. A cell is a forward and a backward
// pass, or the forward alone if no input has a gradient. The time is the least of the repeats that fit in SECONDS.
// Most cells work on a pair [N, N, C], by default a small one of 24x16 and a large one of 160x64.
#include <array>

#include "cells.hpp"

#define F(...) [=]([[maybe_unused]] const Tensors& x) -> Tensor { return __VA_ARGS__; }

using namespace wide;

namespace {

// In the first three functions a pair is [n, n, c], and `size` ends each name.

void element_wise_cells(const std::string& size, Index n, Index c) {
  const auto add = [&](const std::string& name, const std::vector<Input>& in, const Function& f) {
    cell(name + size, in, f);
  };
  const Shape s{n, n, c};
  const Input a = real(s);
  add("arith/add", {a, a}, F(x[0] + x[1]));
  add("arith/multiply", {a, a}, F(x[0] * x[1]));
  add("arith/divide", {a, positive(s)}, F(x[0] / x[1]));
  add("arith/scalar", {a}, F(x[0] * 0.5 + 1));
  add("arith/add_bias", {a, real({c})}, F(x[0] + x[1]));
  add("arith/multiply_column", {a, real({n, n, 1})}, F(x[0] * x[1]));
  add("arith/outer_sum", {real({n, 1, c}), real({1, n, c})}, F(x[0] + x[1]));
  add("arith/outer_difference_xyz", {real({4 * n, 1, 3}), real({1, 4 * n, 3})}, F(x[0] - x[1]));
  add("arith/scale_xyz", {real({n * n * c / 4, 3}), real({n * n * c / 4, 1})}, F(x[0] * x[1]));
  add("arith/symmetrize", {a}, F(x[0] + pg::transpose(x[0], 0, 1)));
  add("arith/chain", {a, a}, F(pg::tanh(x[0] * x[1] + 1) * x[0] - x[1] / 3));
  add("arith/pow_2", {a}, F(pg::pow(x[0], 2)));
  add("arith/pow_1.5", {positive(s)}, F(pg::pow(x[0], 1.5)));
  add("arith/pow_tensor", {positive(s), a}, F(pg::pow(x[0], x[1])));
  add("arith/maximum", {a, a}, F(pg::maximum(x[0], x[1])));
  add("arith/clamp", {a}, F(pg::clamp(x[0], -1, 1)));
  add("arith/clamp_below", {a}, F(pg::clamp(x[0], 0)));
  add("arith/remainder", {a, positive(s)}, F(x[0] % x[1]));
  add("arith/remainder_int64", {indices(s, 100)}, F(x[0] % 7));
  add("arith/multiply_f64", {real(s, DType::float64), real(s, DType::float64)}, F(x[0] * x[1]));
  add("arith/int64", {indices(s, 100), indices(s, 100)}, F(x[0] * 3 - x[1]));
  add("arith/relative_position", {indices({4 * n}, 500)}, F(pg::clamp(pg::unsqueeze(x[0], 1) - x[0], -32, 32) + 32));

  add("function/exp", {a}, F(pg::exp(x[0])));
  add("function/log", {positive(s)}, F(pg::log(x[0])));
  add("function/sqrt", {positive(s)}, F(pg::sqrt(x[0])));
  add("function/square", {a}, F(pg::square(x[0])));
  add("function/abs", {a}, F(pg::abs(x[0])));
  add("function/tanh", {a}, F(pg::tanh(x[0])));
  add("function/sin", {a}, F(pg::sin(x[0])));
  add("function/cos", {a}, F(pg::cos(x[0])));
  add("function/atan2", {a, a}, F(pg::atan2(x[0], x[1])));
  add("function/floor", {fixed(s)}, F(pg::floor(x[0])));
  add("function/sigmoid", {a}, F(pg::sigmoid(x[0])));
  add("function/relu", {a}, F(pg::relu(x[0])));
  add("function/silu", {a}, F(pg::silu(x[0])));
  add("function/gelu", {a}, F(pg::gelu(x[0])));
  add("function/softplus", {a}, F(pg::softplus(x[0])));
  add("function/rsqrt", {positive(s)}, F(pg::rsqrt(x[0])));
  add("function/log1p", {positive(s)}, F(pg::log1p(x[0])));
  add("function/erf", {a}, F(pg::erf(x[0])));
  add("function/acos", {a}, F(pg::acos(x[0] / 4)));
  add("function/sign", {a}, F(pg::sign(x[0])));
  add("function/leaky_relu", {a}, F(pg::leaky_relu(x[0])));
  add("function/gated", {a, a, padded({n, n, 1}, 1, 0)}, F(pg::gated(x[0], x[1], x[2])));
  add("function/exp_f64", {real(s, DType::float64)}, F(pg::exp(x[0])));

  add("bool/less", {fixed(s), fixed(s)}, F(x[0] < x[1]));
  add("bool/not_equal_int64", {indices(s, 4), indices(s, 4)}, F(x[0] != x[1]));
  add("bool/isnan", {fixed(s)}, F(pg::isnan(x[0])));
  add("bool/and", {flags(s), flags(s)}, F(x[0] && x[1]));
  add("bool/not", {flags(s)}, F(!x[0]));
  add("bool/pair_mask", {flags({4 * n})}, F(pg::unsqueeze(x[0], 1) && x[0]));
  add("bool/where", {flags(s), a, a}, F(pg::where(x[0], x[1], x[2])));
  add("bool/where_column", {flags({n, n, 1}), a}, F(pg::where(x[0], x[1], 0)));
  add("bool/masked_fill", {a, flags({n, n, 1})}, F(pg::masked_fill(x[0], x[1], 2)));
  add("bool/allclose", {fixed(s), fixed(s)}, F(pg::tensor(!pg::allclose(x[0], x[1]))));
  add("bool/any_last", {flags(s)}, F(pg::any(x[0], -1)));
  add("bool/all", {fixed(s, 1, 2, DType::boolean)}, F(pg::all(x[0])));
  add("bool/count", {flags(s)}, F(pg::sum(x[0])));
  add("bool/triu", {real({c, n, n})}, F(pg::triu(x[0])));

  add("cast/f32_f64", {a}, F(pg::cast(x[0], DType::float64)));
  add("cast/bool_f32", {flags(s)}, F(pg::cast(x[0], DType::float32)));
  add("cast/f32_int64", {fixed(s)}, F(pg::cast(x[0], DType::int64)));
  add("cast/int64_f32", {indices(s, 100)}, F(pg::cast(x[0], DType::float32)));

  add("create/full", {}, F(pg::full(s, 2)));
  add("create/arange", {}, F(pg::arange(s.elements())));
  add("create/linspace", {}, F(pg::linspace(0, 1, s.elements())));
  add("create/eye", {}, F(pg::eye(4 * n)));
  add("random/randn", {}, F(pg::randn(s, rng)));
  add("random/rand", {}, F(pg::rand(s, rng)));
  add("random/randint", {}, F(pg::randint(s, 20, rng)));
  add("random/randperm", {}, F(pg::randperm(8 * n * n, rng)));
  add("random/multinomial", {fixed({n * n, c}, 1, 2)}, F(pg::multinomial(x[0], 4, rng)));
  add("random/multinomial_1", {fixed({n * n, c}, 1, 2)}, F(pg::multinomial(x[0], 1, rng)));
  add("random/multinomial_replacing", {fixed({n, c}, 1, 2)}, F(pg::multinomial(x[0], n, true, rng)));
  add("random/dropout", {a}, F(pg::dropout(x[0], 0.25, &rng)));
  add("random/dropout_rows", {a}, F(pg::dropout(x[0], 0.25, &rng, {0})));
}

void axis_cells(const std::string& size, Index n, Index c) {
  const auto add = [&](const std::string& name, const std::vector<Input>& in, const Function& f) {
    cell(name + size, in, f);
  };
  const Shape s{n, n, c};
  const Input a = real(s);
  const Index rows = n * n;
  for (const int axis : {0, 1, 2}) {
    const std::string along = std::array{"_first", "_middle", "_last"}[axis];
    add("reduce/sum" + along, {a}, F(pg::sum(x[0], axis)));
    add("reduce/max" + along, {a}, F(pg::max(x[0], axis)));
    add("reduce/argmax" + along, {fixed(s)}, F(pg::argmax(x[0], axis)));
    add("softmax/softmax" + along, {a}, F(pg::softmax(x[0], axis)));
    add("scan/cumsum" + along, {a}, F(pg::cumsum(x[0], axis)));
    add("index/gather" + along, {a, indices({s[axis]}, s[axis])}, F(pg::gather(x[0], x[1], axis)));
    add("index/flip" + along, {a}, F(pg::flip(x[0], axis)));
    add("reduce/var" + along, {a}, F(pg::var(x[0], axis)));
    add("join/roll" + along, {a}, F(pg::roll(x[0], 3, axis)));
    add("join/concatenate" + along, {a, a}, F(pg::concatenate({x[0], x[1]}, axis)));
  }
  add("reduce/sum_all", {a}, F(pg::sum(x[0])));
  add("reduce/mean_outer_axes", {a}, F(pg::mean(x[0], {0, 2})));
  add("reduce/sum_xyz", {real({rows * c / 4, 3})}, F(pg::sum(x[0], -1)));
  add("reduce/centroid_xyz", {real({rows * c / 4, 3})}, F(pg::mean(x[0], 0)));
  add("reduce/sum_transposed", {a}, F(pg::sum(pg::transpose(x[0], 0, 2), -1)));
  add("reduce/sum_int64", {indices(s, 100)}, F(pg::sum(x[0], -1)));
  add("reduce/stddev", {a}, F(pg::stddev(x[0], -1)));
  add("reduce/min_all", {a}, F(pg::min(x[0])));
  add("reduce/logsumexp", {a}, F(pg::logsumexp(x[0], -1)));
  add("softmax/log_softmax", {a}, F(pg::log_softmax(x[0])));
  add("softmax/4_classes", {real({rows * c / 4, 4})}, F(pg::softmax(x[0])));
  add("softmax/long_rows", {real({c, rows})}, F(pg::softmax(x[0])));
  add("softmax/masked", {real({c, n, n}), flags({1, 1, n})}, F(pg::softmax(pg::where(x[1], x[0], -1e9))));
  add("scan/cumsum_vector", {real({rows * c})}, F(pg::cumsum(x[0], 0)));

  add("sort/rows", {real({2 * n, 2 * n})}, F(pg::sort(x[0]).values));
  add("sort/vector", {real({4 * rows})}, F(pg::sort(x[0]).values));
  add("sort/top_16", {real({4 * n, 4 * n})}, F(pg::topk(x[0], 16).values));
  add("sort/top_5_of_vector", {real({8 * rows})}, F(pg::topk(x[0], 5).values));
  add("sort/bucketize", {fixed({4 * n, 4 * n})}, F(pg::bucketize(x[0], pg::linspace(-2, 2, 65))));

  add("index/embedding", {real({65, c}), indices({n, n}, 65)}, F(pg::gather(x[0], x[1])));
  add("index/embedding_large_table", {real({2 * rows, c}), indices({4 * n}, 2 * rows)}, F(pg::gather(x[0], x[1])));
  add("index/neighbours", {real({8 * n, c}), indices({8 * n, 16}, 8 * n)}, F(pg::gather(x[0], x[1])));
  add("index/take_along_last", {a, indices(s, c)}, F(pg::take_along_dim(x[0], x[1], -1)));
  add("index/take_along_label", {a, indices({n, n, 1}, c)}, F(pg::take_along_dim(x[0], x[1], -1)));
  add("index/take_along_neighbours", {a, indices({n, 16, 1}, n)}, F(pg::take_along_dim(x[0], x[1], 1)));
  add("index/scatter_add_rows", {real({n, c}), indices({rows, 1}, n), real({rows, c})},
      F(pg::scatter_add(x[0], 0, pg::broadcast_to(x[1], {rows, c}), x[2])));
  add("index/scatter_add_last", {a, indices(s, c), a}, F(pg::scatter_add(x[0], -1, x[1], x[2])));
  add("index/subscript", {a}, F(x[0][-2] * 2));
  add("index/subscript_indices", {a, indices({n}, n)}, F(x[0][x[1]]));
  add("index/subscript_mask", {a, flags({n, n})}, F(x[0][x[1]]));
  add("index/one_hot", {indices({n, n}, c)}, F(pg::one_hot(x[0], c)));

  const Input plane = real({4 * n, 4 * n});
  add("join/stack_first", {plane, plane, plane}, F(pg::stack(x, 0)));
  add("join/stack_last", {plane, plane, plane}, F(pg::stack(x, -1)));
  add("join/stack_100", std::vector(100, real({n, c})), F(pg::stack(x, 0)));
  add("join/pad_middle", {a}, F(pg::pad(x[0], 1, 2, 3)));
  add("join/pad_last", {a}, F(pg::pad(x[0], -1, 1, 1)));
  add("join/pad_batch", {real({rows / 4, c}), real({rows / 2, c}), real({rows / 3, c})}, F(pg::pad_batch(x).values));
  add("layout/swap_positions", {a}, F(pg::contiguous(pg::permute(x[0], {1, 0, 2}))));
  add("layout/channels_first", {a}, F(pg::contiguous(pg::permute(x[0], {2, 0, 1}))));
  add("layout/reverse_axes", {a}, F(pg::contiguous(pg::permute(x[0], {2, 1, 0}))));
  add("layout/transpose_int64", {indices({4 * n, 4 * n}, 100)}, F(pg::contiguous(pg::transpose(x[0]))));
  add("layout/slice_step", {a}, F(pg::contiguous(pg::slice(x[0], -1, 0, c, 2))));
  add("layout/rearrange", {a}, F(pg::rearrange(x[0], "i j (h d) -> i h (j d)", {{"h", 2}})));
  add("layout/flatten", {a}, F(pg::flatten(pg::transpose(x[0], 0, 1), 0, 1)));
  add("layout/unbind", {a}, F(pg::stack(pg::unbind(x[0], 1))));
  add("layout/diagonal", {a}, F(pg::contiguous(pg::diagonal(x[0], 0, 1))));
  add("layout/chunk_product", {a}, [](const Tensors& x) {
    const Tensors halves = pg::chunk(x[0], 2, -1);
    return halves[0] * halves[1];
  });
  add("layout/select_each_row", {real({n, 4 * n, c / 4})}, [=](const Tensors& x) {
    Tensor total = pg::select(x[0], 0, 0);
    for (Index i = 1; i < n; ++i) total = pg::tanh(total) + pg::select(x[0], 0, i);
    return total;
  });

  add("loss/cross_entropy", {a, indices({n, n}, c)}, F(pg::cross_entropy(x[0], x[1])));
  add("loss/cross_entropy_masked", {a, indices({n, n}, c), flags({n, n})}, F(pg::cross_entropy(x[0], x[1], x[2])));
  add("loss/cross_entropy_2_classes", {real({8 * rows, 2}), indices({8 * rows}, 2)}, F(pg::cross_entropy(x[0], x[1])));
  add("loss/cross_entropy_vocabulary", {real({c, rows}), indices({c}, rows)}, F(pg::cross_entropy(x[0], x[1])));
  add("loss/cross_entropy_soft",
      {a, {[=](std::uint32_t seed) { return pg::compute(pg::softmax(fixed(s).make(seed))); }}},
      F(pg::cross_entropy(x[0], x[1])));
  add("loss/binary_cross_entropy", {a, fixed(s, 0, 1)}, F(pg::binary_cross_entropy(x[0], x[1])));
  add("loss/squared_error", {a, fixed(s)}, F(pg::squared_error(x[0], x[1])));
  add("loss/l1_loss", {a, fixed(s)}, F(pg::l1_loss(x[0], x[1])));
  add("layer_norm/rms", {a, real({c})}, F(pg::rms_norm(x[0], x[1])));

  for (const Index width : {8, 20, 64, 256, 1024}) {
    add(fmt::format("layer_norm/{}", width), {real({rows * c / width, width}), real({width}), real({width})},
        F(pg::layer_norm(x[0], x[1], x[2])));
  }
}

void product_cells(const std::string& size, Index n, Index c) {
  const auto add = [&](const std::string& name, const std::vector<Input>& in, const Function& f) {
    cell(name + size, in, f);
  };
  const auto einsum = [&](const std::string& name, const std::string& equation, const std::vector<Shape>& shapes) {
    std::vector<Input> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) inputs.push_back(real(shape));
    add("einsum/" + name, inputs, F(pg::einsum(equation, x)));
  };
  const Index rows = n * n;
  einsum("batched_3x3", "bij,bjk->bik", {{rows, 3, 3}, {rows, 3, 3}});
  einsum("batched_8x8", "bij,bjk->bik", {{rows / 4, 8, 8}, {rows / 4, 8, 8}});
  einsum("rotate_vectors", "bij,bj->bi", {{rows, 3, 3}, {rows, 3}});
  einsum("frames_on_points", "nij,npj->npi", {{2 * n, 3, 3}, {2 * n, 2 * n, 3}});
  einsum("row_dots", "ijc,ijc->ij", {{n, n, c}, {n, n, c}});
  einsum("row_outer", "ba,bc->bac", {{rows, 4}, {rows, 4}});
  einsum("outer", "ic,jc->ijc", {{n, c}, {n, c}});
  einsum("triangle", "ikc,jkc->ijc", {{n, n, c}, {n, n, c}});
  einsum("outer_product", "sia,sjb->ijab", {{c, n, 8}, {c, n, 8}});
  einsum("pair_bias", "qkc,ch->hqk", {{n, n, c}, {c, 4}});
  einsum("logits", "qhd,khd->hqk", {{2 * n, 8, 16}, {2 * n, 8, 16}});
  einsum("pair_values", "hij,ijc->ihc", {{12, n, n}, {n, n, c}});
  einsum("trace", "bii->b", {{rows, 4, 4}});
  einsum("3_bilinear", "ia,abc,jb->ijc", {{n, 32}, {32, 32, c}, {n, 32}});
  einsum("3_chain", "ij,jk,kl->il", {{2 * n, 2 * n}, {2 * n, 2 * n}, {2 * n, 8}});
  einsum("3_quadratic", "bi,ij,bj->b", {{rows / 4, c}, {c, c}, {rows / 4, c}});

  const Input points = real({4 * n, 3});
  const Input vectors = real({8 * rows, 3});
  add("geometry/cdist_xyz", {points, points}, F(pg::cdist(x[0], x[1])));
  add("geometry/cdist_features", {real({2 * n, 2 * c}), real({2 * n, 2 * c})}, F(pg::cdist(x[0], x[1])));
  add("geometry/cdist_p1", {real({2 * n, 16}), real({2 * n, 16})}, F(pg::cdist(x[0], x[1], 1)));
  add("geometry/norm_xyz", {vectors}, F(pg::norm(x[0], 2, -1)));
  add("geometry/norm_channels", {real({n, n, c})}, F(pg::norm(x[0], 2, -1)));
  add("geometry/normalize_xyz", {vectors}, F(pg::normalize(x[0])));
  add("geometry/normalize_channels", {real({n, n, c})}, F(pg::normalize(x[0], 2, -1)));
  add("geometry/cross", {vectors, vectors}, F(pg::cross(x[0], x[1])));

  const auto rotation = [](const Tensors& x) {
    const auto [u, s, vh] = pg::svd(x[0]);
    return pg::matmul(u, vh);
  };
  const auto exponential = [](const Tensors& x) {
    const auto [values, basis] = pg::eigh((x[0] + pg::transpose(x[0])) / 8);
    return pg::matmul(basis * pg::unsqueeze(pg::exp(values), -2), pg::transpose(basis));
  };
  const Input triples = real({rows / 16, 3, 3});
  add("linalg/svd_3x3", {triples}, rotation);
  add("linalg/eigh_3x3", {triples}, exponential);
  add("linalg/det_3x3", {triples}, F(pg::det(x[0])));
  add("linalg/inverse_3x3", {triples}, F(pg::inverse(x[0] + 8 * pg::eye(3))));
  add("linalg/inverse_one", {real({n, n})}, F(pg::inverse(x[0] + n * pg::eye(n))));
  add("linalg/solve_3x3", {triples, real({rows / 16, 3})}, F(pg::solve(x[0] + 8 * pg::eye(3), x[1])));
  add("linalg/solve_one", {real({n, n}), real({n, c})}, F(pg::solve(x[0] + n * pg::eye(n), x[1])));
  add("linalg/svd_one", {real({n, n})}, rotation);
  add("linalg/eigh_one", {real({n, n})}, exponential);
}

void shape_cells() {
  for (const auto& [m, k, n] : std::vector<std::array<Index, 3>>{
           {4, 4, 4},          {16, 16, 16},     {64, 64, 64},    {128, 128, 128},  {256, 256, 256}, {500, 500, 500},
           {1024, 1024, 1024}, {200, 768, 1536}, {1, 768, 1536},  {8, 1024, 1024},  {32, 768, 3072}, {64, 2560, 128},
           {2048, 2048, 1},    {1, 100000, 1},   {1000, 1, 1000}, {100000, 3, 3},   {50000, 16, 16}, {20000, 128, 1},
           {20000, 128, 4},    {20000, 37, 50},  {16, 20000, 16}, {4096, 384, 1536}}) {
    cell(fmt::format("matmul/{}x{}x{}", m, k, n), {real({m, k}), real({k, n})}, F(pg::matmul(x[0], x[1])));
  }
  cell("matmul/2048x2048x2048_forward", {fixed({2048, 2048}), fixed({2048, 2048})}, F(pg::matmul(x[0], x[1])));
  cell("matmul/200x768x1536_forward", {fixed({200, 768}), fixed({768, 1536})}, F(pg::matmul(x[0], x[1])));
  cell("matmul/1x768x1536_forward", {fixed({1, 768}), fixed({768, 1536})}, F(pg::matmul(x[0], x[1])));
  cell("matmul/gram_1000x64", {real({1000, 64})}, F(pg::matmul(x[0], pg::transpose(x[0]))));
  cell("matmul/batched_64x64x64x64", {real({64, 64, 64}), real({64, 64, 64})}, F(pg::matmul(x[0], x[1])));
  cell("matmul/500x500x500_f64", {real({500, 500}, DType::float64), real({500, 500}, DType::float64)},
       F(pg::matmul(x[0], x[1])));

  for (const auto& [b, n, in, out, k, dilation] : std::vector<std::array<Index, 6>>{
           {1, 64, 16, 16, 3, 1}, {8, 512, 64, 64, 5, 1}, {4, 1000, 4, 64, 15, 1}, {1, 300, 256, 256, 9, 2}}) {
    cell(fmt::format("conv1d/{}x{}_{}to{}_k{}d{}", b, n, in, out, k, dilation),
         {real({b, n, in}), real({k, in, out}), real({out})},
         [step = dilation](const Tensors& x) { return pg::conv1d(x[0], x[1], x[2], step); });
  }
  for (const auto& [b, n, in, out, k, dilation] : std::vector<std::array<Index, 6>>{{1, 16, 8, 8, 3, 1},
                                                                                    {1, 128, 64, 64, 3, 1},
                                                                                    {1, 96, 64, 64, 3, 4},
                                                                                    {16, 32, 3, 32, 5, 1},
                                                                                    {1, 128, 32, 1, 7, 1},
                                                                                    {8, 14, 256, 256, 3, 1},
                                                                                    {1, 128, 128, 64, 1, 1}}) {
    cell(fmt::format("conv2d/{}x{}_{}to{}_k{}d{}", b, n, in, out, k, dilation),
         {real({b, n, n, in}), real({k, k, in, out}), real({out})},
         [step = dilation](const Tensors& x) { return pg::conv2d(x[0], x[1], x[2], step); });
  }

  for (const auto& [b, h, q, k, d] : std::vector<std::array<Index, 5>>{{1, 2, 8, 8, 8},
                                                                       {2048, 4, 4, 4, 8},
                                                                       {512, 4, 16, 16, 16},
                                                                       {8, 8, 128, 128, 64},
                                                                       {1, 4, 1024, 1024, 64},
                                                                       {1, 1, 4096, 4096, 32},
                                                                       {1, 2, 512, 512, 256},
                                                                       {64, 8, 1, 512, 32},
                                                                       {4, 4, 2048, 4, 32}}) {
    cell(fmt::format("attention/{}x{}_q{}_k{}_d{}", b, h, q, k, d),
         {real({b, h, q, d}), real({b, h, k, d}), real({b, h, k, d})}, F(pg::attention(x[0], x[1], x[2])));
  }
  const Input heads = real({1, 4, 1024, 64});
  const Input constant = fixed({1, 1, 8192, 64});
  cell("attention/causal_1024", {heads, heads, heads}, F(pg::attention(x[0], x[1], x[2], {.causal = true})));
  cell("attention/bias_1024", {heads, heads, heads, real({1, 4, 1024, 1024})},
       F(pg::attention(x[0], x[1], x[2], {.bias = x[3]})));
  cell("attention/8192_forward", {constant, constant, constant}, F(pg::attention(x[0], x[1], x[2])));

  optimizer_cell<pg::Adam>("optimizer/adam_300x64", pg::AdamOptions{}, 300, {64});
  optimizer_cell<pg::Adam>("optimizer/adam_300x4096", pg::AdamOptions{}, 300, {64, 64});
  optimizer_cell<pg::Adam>("optimizer/adam_4x1M", pg::AdamOptions{}, 4, {1024, 1024});
  optimizer_cell<pg::Adam>("optimizer/adam_1x4M", pg::AdamOptions{}, 1, {2048, 2048});
  optimizer_cell<pg::Adam>("optimizer/adam_clipped_4x1M", pg::AdamOptions{.max_gradient_norm = 1}, 4, {1024, 1024});
  optimizer_cell<pg::SGD>("optimizer/sgd_4x1M", pg::SgdOptions{.momentum = 0.9}, 4, {1024, 1024});
  average_cell("optimizer/average_300x4096", 300, {64, 64});
  average_cell("optimizer/average_4x1M", 4, {1024, 1024});
}

void module_cells() {
  // `which` has a letter for each of multiplication, attention, transition and block.
  const auto pair_cells = [](const std::string& size, const std::string& which, const Shape& batch, Index n, Index c,
                             Index padding, DType dtype = DType::float32) {
    const std::vector in{real(batch + Shape{n, n, c}, dtype), padded(batch + Shape{n, n}, 2, padding, dtype)};
    const auto has = [&](char letter) { return which.find(letter) != std::string::npos; };
    if (has('m')) {
      module_cell<pg::TriangleMultiplication>("module/multiplication_" + size, pg::TriangleMultiplicationOptions{c}, in,
                                              dtype);
    }
    if (has('a')) {
      module_cell<pg::TriangleAttention>("module/attention_" + size, pg::TriangleAttentionOptions{c}, in, dtype);
    }
    if (has('t')) module_cell<pg::Transition>("module/transition_" + size, pg::TransitionOptions{c}, in, dtype);
    if (has('b')) module_cell<pg::PairBlock>("module/block_" + size, pg::PairBlockOptions{c}, in, dtype);
  };
  pair_cells("12x16", "b", {}, 12, 16, 1);
  pair_cells("64x32", "b", {}, 64, 32, 8);
  pair_cells("64x32_unpadded", "mab", {}, 64, 32, 0);
  pair_cells("64x32_f64", "matb", {}, 64, 32, 8, DType::float64);
  pair_cells("32_of_20x32", "matb", {32}, 20, 32, 2);
  pair_cells("173x48", "mat", {}, 173, 48, 21);
  pair_cells("50x20", "b", {}, 50, 20, 6);
  pair_cells("32x384", "mat", {}, 32, 384, 4);
  pair_cells("700x16", "mt", {}, 700, 16, 87);
  pair_cells("250x16", "a", {}, 250, 16, 31);
  module_cell<pg::TriangleAttention>("module/attention_700x16_forward", pg::TriangleAttentionOptions{16},
                                     {fixed({700, 700, 16})});

  for (const auto& [s, n, c, out] :
       std::vector<std::array<Index, 4>>{{8, 24, 32, 32}, {64, 96, 64, 128}, {1, 128, 64, 32}}) {
    module_cell<pg::OuterProductMean>(fmt::format("module/outer_product_mean_{}x{}x{}to{}", s, n, c, out),
                                      pg::OuterProductMeanOptions{.channels = c, .output_channels = out},
                                      {real({s, n, c}), padded({s, n}, 1, n / 8)});
  }
  for (const auto& [n, c, pair] : std::vector<std::array<Index, 3>>{{32, 64, 16}, {200, 384, 128}}) {
    module_cell<pg::AttentionPairBias>(fmt::format("module/attention_pair_bias_{}x{}x{}", n, c, pair),
                                       pg::AttentionPairBiasOptions{c, pair},
                                       {real({n, c}), real({n, n, pair}), padded({n}, 1, n / 8)});
  }
  for (const auto& [b, n, c, h] :
       std::vector<std::array<Index, 4>>{{4, 16, 32, 4}, {16, 128, 256, 8}, {1, 1024, 256, 4}, {1, 200, 768, 12}}) {
    module_cell<pg::SelfAttention>(fmt::format("module/self_attention_{}x{}x{}", b, n, c),
                                   pg::SelfAttentionOptions{c, h}, {real({b, n, c}), padded({b, n}, 1, n / 8)});
  }
  module_cell<pg::SelfAttention>("module/self_attention_causal_1x1024x256",
                                 pg::SelfAttentionOptions{.channels = 256, .causal = true}, {real({1, 1024, 256})});
  module_cell<pg::Transition>("module/transition_single_200x768", pg::TransitionOptions{768}, {real({200, 768})});
}

struct Size {
  std::string name;
  Index n, c;
};

Size parse_size(const std::string& text) {
  std::smatch parts;
  if (!std::regex_match(text, parts, std::regex(R"((\d+)x(\d+))"))) {
    throw std::invalid_argument("a size must be NxC, such as 64x32, not " + text);
  }
  return {text, std::stol(parts[1]), std::stol(parts[2])};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::regex wanted(argc > 1 ? argv[1] : "");
  const double budget = argc > 2 ? std::stod(argv[2]) : 0.1;
  std::vector<Size> sizes;
  for (int i = 3; i < argc; ++i) sizes.push_back(parse_size(argv[i]));
  if (sizes.empty()) sizes = {{"small", 24, 16}, {"large", 160, 64}};
  pg::set_threads(2);
  for (const auto family : {element_wise_cells, axis_cells, product_cells}) {
    for (const Size& size : sizes) family(":" + size.name, size.n, size.c);
  }
  shape_cells();
  module_cells();
  run_cells(wanted, budget);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "pairgrad-operations: {}\n", error.what());
  return 1;
}
