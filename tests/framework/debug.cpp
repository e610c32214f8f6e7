#include "tests/support.hpp"

TEST_CASE("a module prints as a table of its members and their counts") {
  struct Mixed {
    pg::Linear first, second;
    Tensor table = pg::arange(5);
    void visit(pg::Visitor& v) {
      v("first", first);
      v("second", second);
      v("table", table);
    }
  };
  pg::Rng rng(0);
  const pg::Linear layer(3, 4, rng);
  pg::freeze(layer, "bias");
  CHECK(fmt::format("{}", Mixed{layer, layer}) ==
        "path            shape   type     count\n"
        "first/weights   [3, 4]  float32     12\n"
        "first/bias      [4]     float32      4  frozen\n"
        "second/weights  [3, 4]  float32     12  tied to first/weights\n"
        "second/bias     [4]     float32      4  tied to first/bias\n"
        "table           [5]     int64        5  constant\n"
        "16 parameters, 12 of them trainable");
}

TEST_CASE("a tape is drawn with names and whole shapes, whatever the plan, and names stay text") {
  pg::Rng rng(0);
  const pg::Transition module({.channels = 4}, rng);
  for (const Index rows : {0, 2}) {
    const pg::TilingScope scope({.rows = rows});
    pg::Tape tape;
    const Tensor y = pg::recompute(pg::exp, module(tape.watch(pg::ones({5, 4}))));
    const Tensor loss = pg::record("a\"] b\\ &lt;", pg::sum(y), {y}, [](auto&, auto&) {});
    const std::string dot = pg::graphviz(tape, module);
    for (const char* part :
         {R"(label="input\n[5, 4]")", R"(label="relu\n[5, 16]")", R"(label="transition1/weights\n[4, 16]")",
          R"(label="recompute\n[5, 4]")", R"(label="a\"] b\\ &amp;lt;\n[]")"}) {
      CHECK_MENTIONS(dot, part);
    }
    CHECK(dot.find("relu") == dot.rfind("relu"));
    CHECK(!mentions(dot, "region"));
    tape.backward(loss);
    CHECK_ERROR(pg::graphviz(tape), "before calling backward");
  }
}

TEST_CASE("the plan shows what ran together, what was stored and replayed, and what stopped a region") {
  const Threads two(2);
  const pg::TilingScope scope({.lean_above_bytes = 0});
  const pg::PlanLog log;
  const auto function = [](const Tensor& x) { return pg::exp(pg::softmax(pg::tanh(x * 2), 0)) * pg::transpose(x); };
  gradient_of([&](auto& x) { return pg::softmax(function(x), 1); }, pg::ones({1024, 1024}));
  CHECK_MENTIONS(to_string(log), "tiles of [32] from [1024], 100% replayed:\n");
  CHECK_MENTIONS(to_string(log), "  stops at softmax [1024, 1024]: it needs the whole of an axis that is cut\n");
  CHECK_MENTIONS(to_string(log), "  multiply [1024, 1024]\n  softmax [1024, 1024]\n  sum [], stored\n");
  CHECK_MENTIONS(to_string(log), "whole: softmax [1024, 1024]\n");
}

TEST_CASE("a profile has forward and backward time for each operation, in tiles too" * doctest::test_suite("threads")) {
  const Threads three(3);
  const pg::TilingScope scope({.rows = 2});
  const pg::Profile profile;
  gradient_of([](auto& x) { return pg::sigmoid(x) * pg::exp(pg::ones({3})); }, pg::ones({20, 3}));
  auto times = profile.times();
  CHECK(times["sigmoid"].forward > 0);
  CHECK(times["sigmoid"].backward > 0);
  CHECK(times["exp"].forward > 0);
  CHECK(times["exp"].backward == 0);
  CHECK_MENTIONS(to_string(profile), "forward ms  backward ms");
}

TEST_CASE("FiniteCheck names the first operation that makes a NaN or an infinity") {
  const Tensor x = pg::tensor({{1.0, 4.0}, {0.0, 1.0}});
  {
    const pg::FiniteCheck check;
    CHECK_ERROR(pg::sum(pg::exp(pg::log(x - 1))), "log: its result [2, 2] is the first to hold an infinity, at [0, 0]");
    CHECK_ERROR(2 * pg::sqrt(-pg::ones({600, 600})), "sqrt: its result [600, 600] is the first to hold a NaN");
    CHECK_ERROR(gradient_of([](auto& v) { return pg::sqrt(2 * v); }, x),
                "sqrt: its gradient [2, 2] is the first to hold an infinity, at [1, 0]");
  }
  CHECK(!all_finite(pg::log(x)));
}
