#pragma once

#include <pairgrad/pairgrad.hpp>

// Programs that invite a planner to do worse than running each operation at its call. plans.cpp times them, and the
// tests count their work and their memory.
namespace awkward {

namespace pg = pairgrad;
using pg::Index;
using pg::Tensor;
using Program = std::function<void(Index length)>;

inline void train(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  pg::Tape tape;
  tape.backward(pg::sum(function(tape.watch(x))));
}

inline Tensor outer_difference(const Tensor& a) { return pg::unsqueeze(a, 0) - pg::unsqueeze(a, 1); }

inline Tensor normalised(Tensor z, Index rounds) {
  for (Index i = 0; i < rounds; ++i) z = z / pg::sum(z, static_cast<int>(i % 2), true);
  return z;
}

// Each seed gives other sizes.
inline std::map<std::string, Program> programs(std::uint64_t seed) {
  pg::Rng rng(seed);
  const Tensor line = pg::rand({300 + rng.below(900)}, rng);
  const Tensor batch = pg::randn({64 + rng.below(64), 100, 32}, rng);
  const pg::Linear layer(32, 32, rng);
  const pg::Linear wide(256, 256, rng);
  const Tensor table = pg::ones({Index{128} << seed % 3, 256});
  const auto loaded = [=](Index i) { return pg::compute(batch + i); };
  return {{"an iteration on an outer product",
           [=](Index n) { pg::sum(normalised(pg::exp(outer_difference(line)), n)).item(); }},
          {"the same, trained",
           [=](Index n) {
             train([&](auto& x) { return pg::square(normalised(pg::exp(outer_difference(x)), n / 4)); }, line);
           }},
          {"many readers of one outer product",
           [=](Index n) {
             const Tensor z = pg::exp(outer_difference(line));
             Tensor total = line;
             for (Index i = 0; i < n; ++i)
               total = pg::sum(z * pg::unsqueeze(pg::tanh(total), i % 2), static_cast<int>(i % 2));
             pg::compute(total);
           }},
          {"a recurrence on large weights",
           [=](Index n) {
             const auto last = [&](Tensor h) {
               for (Index i = 0; i < n; ++i) h = pg::tanh(wide(h));
               return h;
             };
             train(last, pg::ones({4, 256}));
           }},
          {"a list of losses",
           [=](Index n) {
             std::vector<Tensor> losses(n);
             for (Index i = 0; i < n; ++i) losses[i] = pg::mean(pg::square(layer(loaded(i))));
             pg::mean(pg::stack(losses)).item();
           }},
          {"a metric kept from each tape",
           [=](Index n) {
             std::vector<Tensor> metrics;
             for (Index i = 0; i < n; ++i) {
               pg::Tape tape;
               const Tensor y = layer(loaded(i));
               metrics.push_back(pg::mean(y > 0));
               tape.backward(pg::mean(pg::square(y)));
             }
           }},
          {"running averages side by side",
           [=](Index n) {
             std::vector<Tensor> averages(4, batch);
             for (Index i = 0; i < n; ++i) averages[i % 4] = 0.9 * averages[i % 4] + loaded(i);
             pg::compute(averages);
           }},
          {"a running average of many weights",
           [=](Index n) {
             std::vector<Tensor> weights(20, table);
             std::vector<Tensor> averages = weights;
             for (Index i = 0; i < 20 * n; ++i) {
               weights[i % 20] = pg::compute(weights[i % 20] + 0.001);
               averages[i % 20] = 0.99 * averages[i % 20] + 0.01 * weights[i % 20];
             }
             pg::compute(averages);
           }},
          {"a stack of many",
           [=](Index n) {
             std::vector<Tensor> states{pg::ones({64, 32})};
             for (Index i = 0; i < 4 * n; ++i) states.push_back(pg::tanh(states.back()));
             pg::mean(pg::square(pg::stack(states))).item();
           }},
          {"a state that is read on each turn", [=](Index n) {
             Tensor x = batch;
             for (Index i = 0; i < n; ++i) {
               x = pg::tanh(x);
               pg::sum(x).item();
             }
           }}};
}

}  // namespace awkward
