#include "tests/support.hpp"

TEST_CASE("rearrange splits, reorders and merges as its pattern says, with views") {
  const Tensor x = pg::reshape(pg::arange(120), {2, 3, 20});
  const Tensor heads = pg::rearrange(x, "b n (h d) -> b h n d", {{"h", 4}});
  CHECK(same_bits(heads, pg::transpose(pg::reshape(x, {2, 3, 4, 5}), 1, 2)));
  CHECK(heads.array().memory == x.array().memory);
  CHECK(same_bits(pg::rearrange(heads, "... h n d->... n(h d)"), x));
  CHECK(pg::rearrange(x, "b i t -> b i 1 () t").shape() == Shape{2, 3, 1, 1, 20});
  CHECK(same_bits(pg::rearrange(x, "... c -> c (...)"), pg::transpose(pg::reshape(x, {6, 20}))));
  CHECK(pg::rearrange(x, "a b ... c_1 -> (...) c_1 ( b 1 a )", {{"a", 2}}).shape() == Shape{1, 20, 6});
  CHECK(pg::rearrange(pg::ones({1}), "1 -> ").shape() == Shape{});
  CHECK(pg::rearrange(pg::ones({0, 6}), "n (a b) -> (n a) b", {{"a", 2}}).shape() == Shape{0, 3});
}

TEST_CASE("the errors of rearrange show the pattern beside the shape") {
  const Tensor x = pg::ones({2, 6});
  CHECK_ERROR(pg::rearrange(x, "a b c -> c b a"), "rearrange(\"a b c -> c b a\") of [2, 6]: the left side has 3 axes");
  for (const auto& [pattern, why] :
       std::map<std::string, std::string>{{"a b", "needs an arrow"},
                                          {"a b -> a", "b is missing on the right"},
                                          {"a ... -> a", "... is missing on the right"},
                                          {"a b -> a b c", "c must come once on each side"},
                                          {"a b -> a b b", "b must come once on each side"},
                                          {"a a -> a", "a comes twice"},
                                          {"... ... -> ...", "... comes twice"},
                                          {"a (b c) -> a b c", "give the size of c"},
                                          {"a (b 2) -> a b", "\"2\" is not a name"},
                                          {"a, b -> b a", "\"a,\" is not a name"},
                                          {"a (b -> a b", "in pairs"},
                                          {"a ((b)) -> a b", "not nest"},
                                          {"a (...) -> a ...", "cannot be in brackets"},
                                          {"1 b -> b", "an axis of size 2 is not 1"}}) {
    CHECK_MENTIONS(error_of([&x, &given = pattern] { pg::rearrange(x, given); }), why);
  }
  CHECK_ERROR(pg::rearrange(x, "a (b c) -> a b c", {{"c", 4}}), "an axis of size 6 is not a multiple of 4");
  CHECK_ERROR(pg::rearrange(x, "a (b c) -> a b c", {{"c", -2}}), "c cannot be -2");
  CHECK_ERROR(pg::rearrange(x, "a b -> b a", {{"h", 2}}), "a size is given for h");
}
