// The engine stands alone: this program is linked without the planner, and trains a module all the same.
#include <pairgrad/framework/autodiff/scheduler.hpp>
#include <pairgrad/modules/layer_norm.hpp>
#include <pairgrad/modules/linear.hpp>
#include <pairgrad/optim/adam.hpp>

namespace pg = pairgrad;

std::shared_ptr<const pg::Scheduler> pg::default_scheduler() { return nullptr; }

namespace {

struct GatedTriangle {
  pg::LayerNorm norm{8};
  pg::Linear value, gate;

  explicit GatedTriangle(pg::Rng& rng) : value(8, 8, rng), gate(8, 8, rng) {}

  void visit(pg::Visitor& v) {
    v("norm", norm);
    v("value", value);
    v("gate", gate);
  }

  pg::Tensor operator()(const pg::Tensor& pair) const {
    const pg::Tensor x = norm(pair);
    const pg::Tensor edges = value(x) * pg::sigmoid(gate(x));
    return pg::einsum("ikc,jkc->ijc", edges, edges);
  }
};

}  // namespace

int main() {
  pg::Rng rng(0);
  GatedTriangle model(rng);
  const pg::Tensor pair = pg::randn({64, 64, 8}, rng);  // So large that the planner would defer its operations
  const pg::Tensor target = GatedTriangle(rng)(pair);
  const auto loss = [&] { return pg::squared_error(model(pair), target); };
  const double before = loss().item();
  pg::Adam adam(model, {.learning_rate = 3e-2});
  for (int step = 0; step < 100; ++step) {
    pg::Tape tape;
    adam.step(tape.backward(loss()));
  }
  const double after = loss().item();
  fmt::print("loss {} -> {}\n", before, after);
  return !target.is_deferred() && after < 0.2 * before ? 0 : 1;
}
