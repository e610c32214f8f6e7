// Norms, decompositions and sorting, where they are not smooth or not finite.
#include "tests/support.hpp"

TEST_CASE("a distance or an angle of zero has a gradient of zero") {
  const Tensor origin = pg::zeros({2, 3});
  for (const double p : {1.0, 2.0, 3.0, infinity}) {
    CHECK(same_bits(pg::abs(gradient_of([&](auto& x) { return pg::norm(x, p, -1); }, origin)), origin));
    CHECK(same_bits(pg::abs(gradient_of([&](auto& x) { return pg::cdist(x, x, p); }, origin + 1)), origin));
  }
  CHECK(same_bits(pg::abs(gradient_of([](auto& x) { return pg::atan2(x, x); }, origin)), origin));
  CHECK(std::isnan(pg::norm(pg::tensor({1.0, not_a_number})).item()));
  CHECK(pg::cdist(pg::tensor({{1e4, 0.0}}), pg::tensor({{1e4, 1e-3}})).item() == doctest::Approx(1e-3));
}

TEST_CASE("logsumexp takes large, infinite and no values") {
  const Tensor x = pg::tensor({{1000.0, 1000.0}, {-infinity, -infinity}, {infinity, 0.0}, {-infinity, 2.0}});
  const std::vector<double> results = pg::logsumexp(x, -1).to_vector();
  CHECK(results[0] == doctest::Approx(1000 + std::log(2)));
  CHECK(std::vector(results.begin() + 1, results.end()) == std::vector{-infinity, infinity, 2.0});
  const auto last = [](const Tensor& v) { return pg::select(pg::logsumexp(v, -1), 0, -1); };
  CHECK(deviation(gradient_of(last, pg::slice(x, 0, 1, 4, 2)), pg::tensor({{0.0, 0.0}, {0.0, 1.0}})) == 0);
  CHECK(pg::logsumexp(pg::zeros({0})).item() == -infinity);
}

TEST_CASE("a NaN sorts and buckets as the largest value, and integers stay exact") {
  const Tensor x = pg::tensor({2.0, not_a_number, -infinity, 2.0, infinity});
  CHECK(pg::sort(x).indices.to_vector<Index>() == std::vector<Index>{2, 0, 3, 4, 1});
  CHECK(pg::topk(x, 4).indices.to_vector<Index>() == std::vector<Index>{1, 4, 0, 3});
  CHECK(pg::topk(x, 1, -1, false).values.item() == -infinity);
  CHECK(pg::bucketize(x, pg::tensor({0, 2})).to_vector<Index>() == std::vector<Index>{1, 2, 0, 1, 2});
  CHECK(pg::argmin(x).item() == 1);

  constexpr Index big = Index{1} << 60;
  const Tensor whole = pg::tensor({big + 1, big});
  CHECK(pg::sort(whole).values.to_vector<Index>() == std::vector<Index>{big, big + 1});
  CHECK(pg::cumsum(whole, 0).to_vector<Index>()[1] == 2 * big + 1);
  CHECK(pg::scatter_add(whole, 0, pg::tensor({1, 1}), whole).to_vector<Index>()[1] == 3 * big + 1);
  CHECK(pg::cumsum(pg::full({1'000'000}, 0.1), 0).at({-1}) == doctest::Approx(1e5).epsilon(1e-6));
}

TEST_CASE("decompositions pass gradcheck in all their results") {
  pg::Rng rng(0);
  for (const Shape& shape : {Shape{2, 3, 3}, {5, 2}, {2, 5}, {1, 1}})
    CHECK(pg::gradcheck(pg::svd, pg::randn(shape, rng)));
  const Tensor x = pg::randn({2, 4, 4}, rng);
  CHECK(pg::gradcheck(pg::eigh, x + pg::transpose(x)));
  CHECK_ERROR(pg::svd(pg::log(x)), "holds a NaN or an infinity");
}

TEST_CASE("equal or zero values leave the gradients that exist") {
  const auto rotation = [](const Tensor& x) {
    const auto [u, s, vh] = pg::svd(x);
    return pg::matmul(u, vh) * pg::reshape(pg::arange(9), {3, 3});
  };
  const Tensor turn = pg::tensor({{0.0, -1.0, -2.0}, {1.0, 0.0, -1.0}, {2.0, 1.0, 0.0}});
  CHECK(deviation(gradient_of(rotation, pg::eye(3)), turn) < 1e-6);
  pg::Rng rng(0);
  const Tensor cotangent = pg::reshape(pg::arange(9.0), {3, 3});
  for (const DType dtype : float_types) {
    const Tensor q = pg::svd(pg::randn({500, 3, 3}, rng, dtype))[0];
    CHECK(deviation(gradient_of(rotation, q),
                    (cotangent - pg::einsum("nia,ba,nbj->nij", q, pg::cast(cotangent, dtype), q)) / 2) < 1e-5);
  }
  const auto root = [&](const Tensor& x) {
    const auto [values, vectors] = pg::eigh(x);
    return pg::matmul(vectors * pg::sqrt(values), pg::transpose(vectors)) * cotangent;
  };
  CHECK(!all_finite(gradient_of(root, pg::eye(3))));
  CHECK(deviation(gradient_of([](auto& x) { return pg::eigh(x)[0]; }, pg::eye(3)), pg::eye(3)) < 1e-6);
  const Tensor singular = pg::tensor({{1.0, 2.0}, {2.0, 4.0}});
  CHECK(deviation(gradient_of(pg::det, singular), pg::tensor({{4.0, -2.0}, {-2.0, 1.0}})) < 1e-6);
  CHECK(deviation(gradient_of(pg::det, pg::zeros({3, 3})), pg::zeros({3, 3})) == 0);
}

TEST_CASE("soft labels may rule classes out, and what is masked may hold anything") {
  const Tensor logits = pg::tensor({{0.0, 0.0, -infinity}, {not_a_number, 1.0, 2.0}});
  const Tensor labels = pg::tensor({{0.5, 0.5, 0.0}, {-1.0, not_a_number, 7.0}});
  const auto loss = [&](const Tensor& x) { return pg::cross_entropy(x, labels, pg::tensor({1, 0})); };
  CHECK(loss(logits).item() == doctest::Approx(std::log(2)));
  CHECK(deviation(gradient_of(loss, logits), pg::zeros({2, 3})) < 1e-7);
}

TEST_CASE("solve and inverse swap rows, for tiny matrices and for those that go to LAPACK") {
  pg::Rng rng(0);
  for (const Index n : {2, 6, 7, 40}) {
    const Tensor identity = pg::eye(n, DType::float64);
    const Tensor a = pg::randn({5, n, n}, rng, DType::float64) * (1 - identity),
                 b = pg::randn({5, n, 3}, rng, DType::float64);
    CHECK(deviation(pg::matmul(a, pg::solve(a, b)), b) < 1e-10);
    CHECK(deviation(pg::matmul(a, pg::inverse(a)), pg::broadcast_to(identity, a.shape())) < 1e-10);
    CHECK(pg::solve(a, pg::slice(b, -1, 0, 0)).shape() == Shape{5, n, 0});
    CHECK_ERROR(pg::inverse(pg::stack({identity, identity * (pg::arange(n) > 0)})), "matrix 1 of");
  }
}

TEST_CASE("a matrix that is singular to within rounding is refused, and one that is badly scaled is not") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    CHECK_ERROR(pg::inverse(pg::reshape(pg::linspace(0.1, 0.9, 9, dtype), {3, 3})), "singular");
    for (const Index n : {3, 6, 7, 40}) {
      CAPTURE(n);
      const Tensor thin = pg::randn({n, n - 1}, rng, dtype), gram = pg::matmul(thin, pg::transpose(thin));
      const Tensor scales = pg::pow(10, pg::linspace(-6, 6, n, dtype)), b = pg::ones({n}, dtype);
      const auto scaled = [&](const Tensor& a) { return a * scales * pg::unsqueeze(scales, 1); };
      const Tensor regular = gram + pg::eye(n, n, dtype);
      CHECK_ERROR(pg::inverse(pg::stack({regular, gram})), "matrix 1 of");
      CHECK_ERROR(pg::solve(scaled(gram), b), "singular");
      const Tensor is_zero = pg::unsqueeze(pg::arange(n) < 2, 1) && pg::arange(n) > 0;  // Two rows are parallel.
      for (int i = 0; i < 20; ++i)
        CHECK_ERROR(pg::inverse(pg::where(is_zero, 0, pg::randn({n, n}, rng, dtype))), "singular");
      CHECK(deviation(pg::solve(scaled(regular), b * scales) * scales, pg::solve(regular, b)) < 1e-2);
      CHECK(all_finite(pg::inverse(gram + 1e-3 * pg::eye(n, n, dtype))));
    }
  }
}
