#include "tests/support.hpp"

namespace {

struct Network {
  pg::Linear first, tied, head;
  Tensor scale = pg::tensor(2.0);

  Network(Index outputs, pg::Rng& rng) : first(3, 3, rng), tied(first), head(3, outputs, rng) {}
  void visit(pg::Visitor& v) {
    v("first", first);
    v("tied", tied);
    v("head", head);
    v("scale", scale);
  }
  Tensor operator()(const Tensor& x) const { return head(tied(first(x * scale))); }
};

}  // namespace

TEST_CASE("copying a module ties its weights, and clone unties them") {
  pg::Rng rng(0);
  const Network original(2, rng);
  const Network cloned = pg::clone(original);
  CHECK(same_bits(pg::weights_of(cloned), pg::weights_of(original)));
  cloned.first.bias.assign(pg::ones({3}));
  CHECK(same_bits(cloned.tied.bias, pg::ones({3})));
  CHECK(same_bits(original.first.bias, pg::zeros({3})));
}

TEST_CASE("a float64 input to a float32 module gets an error that names both types, and cast") {
  pg::Rng rng(0);
  const Network network(2, rng);
  const Tensor x = pg::ones({3}, DType::float64);
  CHECK_ERROR(network(x), "linear: operands are float64 [3] and float32 [3, 3]; give them one type with cast");
  CHECK(pg::cast(network, DType::float64)(x).dtype() == DType::float64);
  CHECK(pg::cast(network, DType::float64).scale.dtype() == DType::float64);
}

TEST_CASE("parameters are frozen by path") {
  pg::Rng rng(0);
  const Network network(2, rng);
  pg::freeze(network, "first");
  pg::unfreeze(network, "*/bias");
  pg::Tape tape;
  const pg::Gradients gradients = tape.backward(pg::sum(network(pg::ones({3}))));
  CHECK(!gradients.contains(network.tied.weights));
  CHECK(gradients.by_parameter().size() == 3);
  CHECK_ERROR(pg::freeze(network, "fir"), "no parameter's path matches \"fir\"");
}

TEST_CASE("visit may not give two members one name") {
  struct Twice {
    Tensor a = pg::ones({}), b = pg::ones({});
    void visit(pg::Visitor& v) {
      v("a", a);
      v("a", b);
    }
  };
  CHECK_ERROR(pg::weights_of(Twice{}), "both called \"a\"");
}

TEST_CASE("weights and constants are saved, and load whole or in part") {
  const TemporaryFolder folder;
  pg::Rng rng(0);
  Network saved(2, rng);
  saved.scale = pg::tensor(7.0);
  for (const char* name : {"weights.safetensors", "weights.npz"}) {
    pg::save_weights(saved, folder / name);
    Network loaded(2, rng);
    pg::load_weights(loaded, folder / name);
    CHECK(same_bits(pg::weights_of(loaded), pg::weights_of(saved)));

    Network new_head(5, rng);
    CHECK_ERROR(pg::load_weights(new_head, folder / name), "head/weights (float32 [3, 2] for float32 [3, 5])");
    pg::load_weights(new_head, folder / name, {.skip = {"head"}});
    CHECK(same_bits(new_head.first.weights, saved.first.weights));

    pg::Linear head(3, 2, rng);
    pg::load_weights(head, folder / name, {.part = "head"});
    CHECK(same_bits(head.weights, saved.head.weights));
    CHECK_ERROR(pg::load_weights(head, folder / name, {.part = "tail"}), "no part \"tail\"");
  }
}

TEST_CASE("loading is all or nothing, and lists every fault") {
  pg::Rng rng(0);
  Network network(2, rng);
  const pg::NamedTensors before = pg::weights_of(network);
  pg::NamedTensors weights = pg::weights_of(Network(2, rng));
  weights.erase("head/bias");
  weights["extra"] = pg::ones({});
  weights["scale"] = pg::tensor(2);
  weights["tied/bias"] = pg::ones({3});
  const std::string error = error_of([&] { pg::set_weights(network, weights); });
  for (const char* part :
       {"missing: head/bias", "unexpected: extra", "misshapen: scale (int64", "first/bias and tied/bias"})
    CHECK_MENTIONS(error, part);
  CHECK(same_bits(pg::weights_of(network), before));
}
