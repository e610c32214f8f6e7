// A lesson in SelfAttention and its dropout. A sentence's last word is a number, and the answer is the word at that
// position, which only attention can bring there.
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

constexpr pg::Index words = 20;
constexpr pg::Index length = 8;
constexpr pg::Index channels = 32;

struct Recall {
  pg::Embedding word, position;
  pg::SelfAttention attention;
  pg::Linear answer;

  explicit Recall(pg::Rng& rng)
      : word(words + length, channels, rng),
        position(length + 1, channels, rng),
        attention({.channels = channels}, rng),
        answer(channels, words, rng) {}

  void visit(pg::Visitor& v) {
    v("word", word);
    v("position", position);
    v("attention", attention);
    v("answer", answer);
  }

  // Dropout acts only if there is an Rng.
  pg::Tensor operator()(const pg::Tensor& sentences, pg::Rng* rng = nullptr) const {
    const pg::Tensor x = word(sentences) + position(pg::arange(length + 1));
    return answer(pg::select(attention(x, {}, rng), -2, -1));
  }
};

// Sentences [count, length + 1], and their answers [count].
std::pair<pg::Tensor, pg::Tensor> questions(pg::Index count, pg::Rng& rng) {
  const pg::Tensor text = pg::randint({count, length}, words, rng);
  const pg::Tensor asked = pg::randint({count, 1}, length, rng);
  return {pg::concatenate({text, asked + words}, -1), pg::sum(text * (pg::arange(length) == asked), -1)};
}

int main() {
  pg::Rng rng(0);
  const auto [held_out, truth] = questions(2000, rng);
  const Recall model(rng);
  pg::Adam adam(model, {.learning_rate = 5e-3});
  for (int step = 0; step < 400; ++step) {
    const auto [sentences, answers] = questions(64, rng);
    pg::Tape tape;
    adam.step(tape.backward(pg::cross_entropy(model(sentences, &rng), answers)));
  }
  const double accuracy = pg::mean(pg::argmax(model(held_out)) == truth).item();
  fmt::print("held-out accuracy: {:.1f}%; guessing gives {}%\n", 100 * accuracy, 100 / words);
  return accuracy > 0.8 ? 0 : 1;
}
