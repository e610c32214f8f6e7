// Times one module on the same work as peers/time_peer.py, and prints the same JSON line.
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

namespace {

struct Settings {
  std::string module;
  pg::Index n = 0;
  pg::Index c = 0;
  pg::Index batch = 1;
  pg::Index blocks = 2;
  int threads = pg::threads();
  double seconds = 2;
  std::string pass = "train";
  bool profile = false;
  bool plan = false;
  bool tasks = false;
};

// About how many times each pass does the matrix products of a forward one.
const std::map<std::string, double> passes{{"forward", 1}, {"grad", 2}, {"train", 3}, {"second_order", 6}};

using Step = std::function<void()>;
using Layer = std::function<pg::Tensor(const pg::Tensor& pair, const pg::Tensor& mask)>;

template <class Module>
Module with_random_weights(Module module, const Settings& settings, pg::Rng& rng) {
  for (const pg::Member& member : pg::Members(module)) {
    member.parameter->assign(pg::randn(member.parameter->shape(), rng) / std::sqrt(settings.c));
  }
  return module;
}

// The block of peers/second_order.py: a multiplication, an attention and a transition, smooth and without biases.
Layer smooth_block(pg::Index c, pg::Rng& rng) {
  constexpr pg::Index heads = 4;
  std::vector<pg::Shape> shapes(11, {c, c});
  shapes.insert(shapes.end(), {{c, heads}, {c, 4 * c}, {4 * c, c}});
  std::vector<pg::Parameter> w;
  w.reserve(shapes.size());
  for (const pg::Shape& shape : shapes) w.emplace_back(pg::randn(shape, rng) / std::sqrt(shape[0]));
  return [w](pg::Tensor z, const pg::Tensor& /*mask*/) {
    pg::Tensor x = pg::layer_norm(z);
    const auto project = [&](int i) { return pg::linear(x, w[i]); };
    const auto gate = [&](int i) { return pg::sigmoid(project(i)); };
    const pg::Tensor left = project(0) * gate(1);
    const pg::Tensor right = project(2) * gate(3);
    const pg::Tensor triangles = pg::linear(pg::layer_norm(pg::einsum("...ikc,...jkc->...ijc", left, right)), w[4]);
    z += triangles * gate(5);

    x = pg::layer_norm(z);
    const auto split = [&](int i) {
      return pg::transpose(pg::reshape(project(i), x.shape().before(-1) + pg::Shape{heads, -1}), -3, -2);
    };
    const pg::Tensor bias = pg::unsqueeze(pg::einsum("...qkh->...hqk", project(11)), -4);
    const pg::Tensor attended = pg::transpose(pg::attention(split(6), split(7), split(8), {.bias = bias}), -3, -2);
    z += pg::linear(pg::reshape(attended, z.shape()) * gate(9), w[10]);
    return z + pg::linear(pg::silu(pg::linear(pg::layer_norm(z), w[12])), w[13]);
  };
}

// The module, and the operations in the matrix products of its forward pass.
std::pair<Layer, double> make_layer(const Settings& settings, pg::Rng& rng) {
  const pg::Index c = settings.c;
  const double projection = 2 * std::pow(settings.n * c, 2);
  const double triangle = 2 * std::pow(settings.n, 3) * static_cast<double>(c);
  const double multiply = 6 * projection + triangle;
  const double attend = 5 * projection + 2 * triangle;
  const double block = 2 * multiply + 2 * attend + 8 * projection;
  const auto random = [&](auto module) { return with_random_weights(std::move(module), settings, rng); };
  if (settings.module == "triangle_multiplication") return {random(pg::TriangleMultiplication({c}, rng)), multiply};
  if (settings.module == "triangle_attention") return {random(pg::TriangleAttention({c}, rng)), attend};
  if (settings.module == "pair_block") return {random(pg::PairBlock({c}, rng)), block};
  if (settings.module == "recomputed_stack") {
    return {random(pg::PairStack({settings.blocks, {c}, true}, rng)), static_cast<double>(settings.blocks) * block};
  }
  if (settings.module == "smooth_block") return {smooth_block(c, rng), multiply + attend + 8 * projection};
  if (settings.module == "conv2d") {
    return {
        [conv = random(pg::Conv2d(c, c, 3, rng))](const pg::Tensor& x, const pg::Tensor& /*mask*/) { return conv(x); },
        9 * projection};
  }
  if (settings.module == "pairformer_block") {
    // The single track, three times as wide, reaches the loss by being added to the pair.
    const auto layer = [former = random(pg::PairformerBlock({.channels = c, .single_channels = 3 * c}, rng)),
                        single = pg::Parameter(pg::randn({settings.n, 3 * c}, rng))](const pg::Tensor& x,
                                                                                     const pg::Tensor& mask) {
      const auto [s, z] = former(single, x, {}, mask);
      return z + pg::slice(s, -1, 0, x.shape()[-1]);
    };
    return {layer, block + 4 * projection};
  }
  return {[attention = random(pg::GatedAttention({c}, rng))](const pg::Tensor& x, const pg::Tensor& mask) {
            return attention(x, {.key_mask = mask});
          },
          attend};
}

Step make_step(const Layer& layer, const Settings& settings, pg::Rng& rng) {
  const pg::Shape shape =
      (settings.batch > 1 ? pg::Shape{settings.batch} : pg::Shape{}) + pg::Shape{settings.n, settings.n, settings.c};
  const pg::Tensor pair = pg::randn(shape, rng);
  const pg::Tensor cotangent = pg::randn(shape, rng);
  const pg::Tensor present = pg::cast(pg::arange(settings.n) < settings.n - settings.n / 8, pg::DType::float32);
  const pg::Tensor mask = pg::broadcast_to(pg::unsqueeze(present, 1) * present, shape.before(-1));
  const auto gradient = [=] {
    return pg::grad([&](const pg::Tensor& x) { return pg::sum(layer(x, mask) * cotangent); }, pair);
  };
  if (settings.pass == "grad") return [=] { pg::compute(gradient()); };
  if (settings.pass == "second_order") {
    return [=] {
      pg::Tape tape;
      tape.backward(pg::mean(pg::square(gradient())));
    };
  }
  if (settings.pass == "forward") return [=] { pg::compute(layer(pair, mask)); };
  return [=] {
    pg::Tape tape;
    const pg::Tensor loss = pg::sum(layer(tape.watch(pair), mask) * cotangent);
    tape.backward(loss);
  };
}

double seconds_for(const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(const Step& step, double total) {
  step();
  std::vector<double> times;
  for (double spent = 0; times.size() < 3 || spent < total;) spent += times.emplace_back(seconds_for(step));
  std::sort(times.begin(), times.end());
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

double peak_mb() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  usage.ru_maxrss /= 1024;  // It counts bytes there, and kibibytes elsewhere.
#endif
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

double large_product_gflops() {
  constexpr pg::Index side = 2048;
  const pg::Tensor matrix = pg::ones({side, side});
  return 2 * std::pow(side, 3) / median_seconds([&] { pg::compute(pg::matmul(matrix, matrix)); }, 0.3) / 1e9;
}

double rounded(double value, int decimals) {
  return std::round(value * std::pow(10, decimals)) / std::pow(10, decimals);
}

// A whole step of a pair block, with its dropout and its optimizer.
void count_tasks(const Settings& settings) {
  pg::require(settings.module == "pair_block", "--tasks is for the pair_block");
  pg::Rng rng(0);
  const pg::PairBlock block = with_random_weights(pg::PairBlock({settings.c}, rng), settings, rng);
  pg::Adam adam(block, {.max_gradient_norm = 1});
  const pg::Tensor pair = pg::randn({settings.n, settings.n, settings.c}, rng);
  const pg::Tensor mask = pg::ones({settings.n, settings.n});
  const Step step = [&] {
    pg::Tape tape;
    adam.step(tape.backward(pg::squared_error(block(tape.watch(pair), mask, &rng), pair)));
  };
  const pg::Rehearsal rehearsal;
  step();
  rehearsal.seconds_by_tasks.clear();
  double total = 0;
  while (total <= settings.seconds) total += seconds_for(step);
  double fine = 0;
  nlohmann::ordered_json shares;
  for (const auto& [tasks, seconds] : rehearsal.seconds_by_tasks) {
    shares[std::to_string(tasks)] = rounded(seconds / total, 4);
    fine += tasks >= 2 * settings.threads ? seconds : 0;
  }
  std::cout << nlohmann::ordered_json{{"share_with_two_tasks_a_thread", rounded(fine / total, 3)},
                                      {"share_by_tasks", shares}}
            << '\n';
}

void measure(const Settings& settings) {
  pg::Rng rng(0);
  const auto [layer, forward_flops] = make_layer(settings, rng);
  const Step step = make_step(layer, settings, rng);

  const double before = peak_mb();
  const double first = seconds_for(step);
  const double median = median_seconds(step, settings.seconds);
  const double extra = peak_mb() - before;
  if (settings.profile) {
    const pg::Profile profile;
    step();
    std::cerr << profile << '\n';
  }
  if (settings.plan) {
    const pg::PlanLog plan;
    step();
    std::cerr << plan;
  }
  const double gflops = forward_flops * static_cast<double>(settings.batch) * passes.at(settings.pass) / median / 1e9;
  const double best = large_product_gflops();
  const double pair_mb = static_cast<double>(settings.batch * settings.n * settings.n * settings.c) * 4 / (1 << 20);
  std::cout << nlohmann::ordered_json{{"peer", "pairgrad"},
                                      {"module", settings.module},
                                      {"n", settings.n},
                                      {"c", settings.c},
                                      {"pass", settings.pass},
                                      {"ms", rounded(median * 1e3, 2)},
                                      {"gflops", rounded(gflops, 1)},
                                      {"first_s", rounded(first, 2)},
                                      {"extra_mb", std::lround(extra)},
                                      {"extra_pairs", rounded(extra / pair_mb, 1)},
                                      {"matmul_gflops", rounded(best, 1)},
                                      {"share_of_matmul", rounded(gflops / best, 2)},
                                      {"threads", pg::threads()},
                                      {"instruction_set", pg::instruction_set()},
                                      {"blas_kernel", pg::blas_kernel()}}
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Times a training pass of one module on a pair representation [N, N, C].");
  app.set_version_flag("--version", pg::version);
  const CLI::Range size(1, 1 << 16);
  app.add_option("module", settings.module)
      ->required()
      ->check(CLI::IsMember({"triangle_multiplication", "gated_attention", "triangle_attention", "pair_block",
                             "recomputed_stack", "pairformer_block", "conv2d", "smooth_block"}));
  app.add_option("N", settings.n)->required()->check(size);
  app.add_option("C", settings.c)->required()->check(size);
  const auto choose = [&](const char* pass) { return [&settings, pass] { settings.pass = pass; }; };
  app.add_flag_callback("--forward", choose("forward"), "Time the forward pass alone, with no tape");
  app.add_flag_callback("--grad", choose("grad"), "Time the input's gradient by pg::grad, with no tape");
  app.add_flag_callback("--second-order", choose("second_order"),
                        "Time the parameters' gradients of a loss on that gradient");
  app.add_option("--threads", settings.threads)->check(CLI::Range(1, 1024));
  app.add_option("--batch", settings.batch)->check(size);
  app.add_option("--blocks", settings.blocks, "Of the recomputed_stack")->check(size);
  app.add_option("--seconds", settings.seconds, "How long to keep timing")->check(CLI::NonNegativeNumber);
  app.add_flag("--profile", settings.profile, "Also print the time of each operation");
  app.add_flag("--plan", settings.plan, "Also print the regions that the planner chose");
  app.add_flag("--tasks", settings.tasks,
               "Run the plan for --threads on one core, and print how finely it shares out a training step");
  CLI11_PARSE(app, argc, argv);
  pg::set_threads(settings.threads);
  settings.tasks ? count_tasks(settings) : measure(settings);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "pairgrad-bench: " << error.what() << '\n';
  return 1;
}
