// Seeded random compositions of operations, which must not depend on how they are planned.
#include "tests/support.hpp"

namespace {

using Tensors = std::vector<Tensor>;

class RandomGraph {
 public:
  RandomGraph(std::uint64_t seed, std::vector<Index> sizes, Index most_elements)
      : rng_(seed), sizes_(std::move(sizes)), most_elements_(most_elements) {}

  // What was read on the way, the last few results, and the gradient of every leaf.
  Tensors run() {
    pool_ = {leaf({size(), size(), size()})};
    for (Index steps = 8 + rng_.below(25); steps > 0; --steps) {
      const Tensor x = pick();
      const Tensor y = x.rank() == 0 ? x * leaf({size(), size()}) : step(x);
      if (y.size() <= most_elements_ && y.rank() <= 5) pool_.push_back(y);
      if (rng_.below(12) == 0) results_.push_back(pg::compute(pick()));
    }
    Tensor loss = pg::sum(leaves_[0]);
    const Tensors last(pool_.end() - std::min<Index>(3, std::ssize(pool_)), pool_.end());
    for (const Tensor& x : last) loss += pg::sum(x * constant(x.shape()));
    if (rng_.below(2) == 0) pool_.clear();
    const pg::Gradients gradients = tape_.backward(loss);
    results_.insert(results_.end(), last.begin(), last.end());
    for (const Tensor& x : leaves_) results_.push_back(gradients.contains(x) ? gradients[x] : pg::ones({0}));
    return results_;
  }

 private:
  Index size() { return sizes_[rng_.below(std::ssize(sizes_))]; }
  int axis_of(const Tensor& x) { return static_cast<int>(rng_.below(x.rank())); }
  Tensor constant(const Shape& shape) { return pg::randn(shape, rng_, DType::float64); }
  Tensor leaf(const Shape& shape) { return leaves_.emplace_back(tape_.watch(constant(shape))); }

  // Mostly the newest, so that the graph is deep.
  Tensor pick() { return rng_.below(3) > 0 ? pool_.back() : pool_[rng_.below(std::ssize(pool_))]; }

  Shape thinned(const Shape& shape) {
    Shape result = shape.from(static_cast<int>(rng_.below(2) * rng_.below(shape.rank())));
    for (int axis = 0; axis < result.rank(); ++axis) result[axis] = rng_.below(3) == 0 ? 1 : result[axis];
    return result;
  }

  // Something that broadcasts to `x`: an earlier result, perhaps transposed, or a new leaf.
  Tensor partner(const Tensor& x) {
    for (int tries = 0; tries < 4; ++tries) {
      Tensor other = pool_[rng_.below(std::ssize(pool_))];
      if (other.rank() > 1 && rng_.below(2) == 0) other = turned(other);
      if (pg::broadcasts_to(other.shape(), x.shape())) return other;
    }
    return leaf(thinned(x.shape()));
  }

  Tensor turned(const Tensor& x) {
    const int first = axis_of(x);
    return pg::transpose(x, first, axis_of(x));
  }

  Tensor regrouped(const Tensor& x) {
    const int axis = axis_of(x);
    const Shape& shape = x.shape();
    for (const Index factor : {3, 2}) {
      if (shape[axis] % factor != 0 || rng_.below(2) == 0) continue;
      return pg::reshape(x, shape.before(axis) + Shape{shape[axis] / factor, factor} + shape.from(axis + 1));
    }
    return pg::reshape(x, shape.before(axis) + Shape{-1} + shape.from(std::min(axis + 2, x.rank())));
  }

  // Each axis of the second factor is summed, a batch axis, or renamed and so free.
  Tensor contracted(const Tensor& x) {
    const std::string first("abcde", x.rank());
    std::string second = first;
    std::string result;
    Index elements = 1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Index role = rng_.below(3);
      if (role == 0) continue;
      result += first[axis];
      elements *= x.shape()[axis];
      if (role == 1) continue;
      result.insert(rng_.below(std::ssize(result) + 1), 1, second[axis] = static_cast<char>('p' + axis));
      elements *= x.shape()[axis];
    }
    if (elements > most_elements_) return x;
    const Tensor other = rng_.below(2) == 0 ? pg::tanh(x) : leaf(x.shape());
    return pg::tanh(pg::einsum(first + ',' + second + "->" + result, x, other) * 0.2);
  }

  Tensor attended(const Tensor& x) {
    if (x.rank() < 2 || x.size() / x.shape()[-1] * x.shape()[-2] > 4 * most_elements_) return x;
    const Shape logits = x.shape().before(-1) + Shape{x.shape()[-2]};
    const Tensor bias = leaf(thinned(logits));
    const Tensor key = pg::tanh(x);
    if (rng_.below(2) == 0) return pg::matmul(pg::softmax(pg::matmul(x, pg::transpose(key)) + bias), x);
    const auto per_logit = [&](Tensor part) {
      while (part.rank() < logits.rank()) part = pg::unsqueeze(part, 0);
      return part;
    };
    const Tensor mask = per_logit(constant(thinned(logits)) < 1);
    return pg::attention(
        x, key, x * 2,
        {.bias = per_logit(bias), .mask = mask, .dropout = pg::dropout_mask(logits, 0.2, rng_, x.dtype())});
  }

  static Tensor cubed(const Tensor& x) {
    return pg::elementwise(
        "cube", {pg::tanh(x)}, [](pg::Elements v) { return v[0] * v[0] * v[0]; },
        [](const Tensor& grad, pg::Elements v, pg::InputGradients& inputs) { inputs.add(0, 3 * grad * v[0] * v[0]); });
  }

  static Tensor centred(const Tensor& x) {
    return pg::record("centre", x - pg::mean(x), {x},
                      [](const Tensor& grad, pg::InputGradients& inputs) { inputs.add(0, grad - pg::mean(grad)); });
  }

  Tensor step(const Tensor& x) {
    const int axis = axis_of(x);
    const Index length = x.shape()[axis];
    const bool coin = rng_.below(2) == 0;
    const Tensor other = partner(x);
    const Index width = size();
    // clang-format off
    switch (rng_.below(33)) {
      case 0: return pg::sigmoid(x);
      case 1: case 2: return x + other;
      case 3: case 4: return pg::tanh(other) * x;
      case 5: return (other - x) / (2 + other * other);
      case 6: case 7: return turned(x);
      case 8: case 9: return regrouped(x);
      case 10: return pg::unsqueeze(x, axis) + leaf(Shape{width} + Shape(x.shape().from(axis)));
      case 11: return pg::slice(x, axis, length / 3, length, coin ? 1 : 2);
      case 12: return length % 2 == 0 ? pg::chunk(x, 2, axis)[0] * pg::chunk(x, 2, axis)[1] : pg::contiguous(x);
      case 13: return pg::concatenate({x, pg::broadcast_to(other, x.shape())}, axis);
      case 14: return pg::mean(x, axis, coin);
      case 15: return pg::max(x + constant(x.shape()), axis, coin);
      case 16: return coin ? pg::softmax(x, axis) : pg::log_softmax(x, axis);
      case 17: return pg::layer_norm(x, leaf(x.shape().from(-1)), {}, 0.1);
      case 18: case 19: return pg::tanh(pg::linear(x, leaf({x.shape()[-1], width}) * 0.3, constant({width}) * 1));
      case 20: case 21: return contracted(x);
      case 22: return attended(x);
      case 23: return pg::gather(x, pg::randint(coin ? Shape{width} : Shape{2, 3}, length, rng_), axis);
      case 24: return pg::dropout(x, 0.3, &rng_, coin ? pg::Axes{axis} : pg::Axes{});
      case 25: return pg::where(constant(thinned(x.shape())) > 0, x, coin ? pg::stop_gradient(other) : other);
      case 26: return x * pg::cross_entropy(x, pg::randint(x.shape().before(-1), x.shape()[-1], rng_));
      case 27: return depth_ > 0 ? pg::gelu(x) : coin ? cubed(x) : centred(x);
      case 28: return pg::recompute([](const Tensor& a, const Tensor& b) { return pg::tanh(a + b) * a; }, x, other);
      case 29: case 30: case 31: return depth_ < 2 ? differentiated(x) : x;
      default: return coin && pg::is_tracked(x) && depth_ == 0 ? leaves_.emplace_back(tape_.watch(x * 1)) : unrecorded(x) * x;
    }
    // clang-format on
  }

  // The gradient of a few more steps, which may take a gradient in turn. The loss then needs a second or third
  // derivative.
  Tensor differentiated(const Tensor& x) {
    const auto function = [&](Tensor y) {
      const pg::Override deeper(depth_, depth_ + 1);
      for (Index steps = 1 + rng_.below(5); steps > 0 && y.rank() > 0; --steps) {
        const Tensor next = step(y);
        if (next.size() <= most_elements_ && next.rank() <= 5) y = next;
      }
      return pg::sum(pg::sin(y) * constant(y.shape())) / std::sqrt(y.size());
    };
    return pg::tanh(pg::grad(function, x));
  }

  static Tensor unrecorded(const Tensor& x) {
    const pg::NoGrad paused;
    return pg::tanh(x);
  }

  pg::Rng rng_;
  std::vector<Index> sizes_;
  Index most_elements_;
  int depth_ = 0;  // How many calls of grad are open
  pg::Tape tape_;
  Tensors pool_, leaves_, results_;
};

// Returns how many regions were cut into tiles.
Index compare(std::uint64_t seed, const std::vector<Index>& sizes, Index most_elements, Index rows) {
  const Tensors expected = [&] {
    const pg::AtOnce at_once;
    return RandomGraph(seed, sizes, most_elements).run();
  }();
  const pg::PlanLog log;
  const std::array<Index, 3> budgets{0, 8 * most_elements, Index{1} << 30};
  for (int run = 0; run < 3; ++run) {
    const Threads threads(std::array{1, 2, 7}[run]);
    const pg::TilingScope scope({.rows = rows * (1 + 2 * run), .lean_above_bytes = budgets[(seed + run) % 3]});
    const Tensors found = RandomGraph(seed, sizes, most_elements).run();
    REQUIRE(found.size() == expected.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      CHECK_MESSAGE(deviation(found[i], expected[i]) < 1e-10, "seed ", seed, ", run ", run, ", tensor ", i);
    }
  }
  const std::string plans = to_string(log);
  Index cut = 0;
  for (std::size_t at = 0; (at = plans.find(" tiles of ", at + 1)) != std::string::npos;) ++cut;
  return cut;
}

}  // namespace

TEST_CASE("random graphs give the same values and gradients on tiny tiles as at once" *
          doctest::test_suite("threads")) {
  Index regions = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) regions += compare(seed, {1, 2, 3, 4, 5, 6, 7}, 1500, 1 + seed % 4);
  CHECK(regions > 3000);
}

TEST_CASE("so do many more, and large ones with the tiles that the planner chooses" * doctest::test_suite("slow")) {
  Index regions = 0;
  for (std::uint64_t seed = 300; seed < 3000; ++seed) compare(seed, {1, 2, 3, 4, 5, 6, 7}, 1500, 1 + seed % 4);
  for (std::uint64_t seed = 0; seed < 100; ++seed) regions += compare(seed, {1, 8, 33, 48, 61, 70}, 400'000, 0);
  CHECK(regions > 300);
}
