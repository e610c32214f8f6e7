#include "pairgrad/framework/recompute.hpp"

#include "pairgrad/framework/recording.hpp"

namespace pairgrad {
namespace {

struct Replay {
  detail::Replayable function;
  std::optional<Memo> memo;
  Moment first_run = now();
  std::vector<Recording::Slot> inputs{};  // Whatever tracked tensors and parameters the first run used

  std::vector<Tensor> run(const std::shared_ptr<Recording>& recording, bool is_first) {
    Context inside = context();
    inside.recording = recording;
    inside.isolated_at = now();
    inside.in_large_tiling = false;
    inside.memo = memo ? &*memo : nullptr;
    if (memo) memo->replaying = !is_first;
    if (!is_first && inside.replay_of == 0) inside.replay_of = first_run;
    const Override scopes(context(), std::move(inside));
    return function(is_first);
  }

  void backward(std::span<Tensor> grads, InputGradients& to) {
    // The inputs' totals are lent to the new recording, so that its kernels add onto them in place.
    const auto recording = std::make_shared<Recording>(Recording::Kind::nested);
    for (std::size_t i = 0; i < inputs.size(); ++i) recording->add_gradient(recording->slot_of(inputs[i]), to.take(i));
    const std::vector<Index> outputs = recording->slots_of(run(recording, false));
    require(outputs.size() == grads.size() && recording->imports().size() == inputs.size(),
            "recompute: the function used other tensors in its second run than in its first");
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!grads[i].defined() || outputs[i] == Recording::untracked) continue;
      require(grads[i].shape() == recording->slot(outputs[i]).shape,
              "recompute: the function returned shape {} in its first run and {} in its second", grads[i].shape(),
              recording->slot(outputs[i]).shape);
      recording->add_gradient(outputs[i], std::exchange(grads[i], {}));
    }
    function = nullptr;
    recording->unwind();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tensor gradient = recording->take_gradient(recording->slot_of(inputs[i]));
      if (gradient.defined()) to.add(i, std::move(gradient));
    }
  }
};

}  // namespace

std::vector<Tensor> detail::record_replay(Replayable function, Keep keep) {
  const auto replay = std::make_shared<Replay>(Replay{std::move(function), std::nullopt});
  Recording* outer = Recording::active();
  if (!outer) return replay->run(nullptr, true);

  if (keep == Keep::attention) replay->memo.emplace();
  const auto outline = std::make_shared<Recording>(Recording::Kind::outline);
  std::vector<Tensor> outputs = replay->run(outline, true);
  std::vector<Index> results = outline->slots_of(outputs);
  for (Tensor& output : outputs) output = output.traced({});

  Recording::Node node{"recompute", {}, [replay](auto grads, auto& to) { replay->backward(grads, to); }};
  for (const auto& [trace, slot] : outline->imports()) {
    replay->inputs.push_back(outline->slot(slot));
    node.inputs.push_back(outer->slot_of(outline->slot(slot)));
  }
  if (!context().in_later_tile) {
    node.inside = std::make_unique<Recording::Inside>(Recording::Inside{outline, outline->nodes().size(), results});
  }
  outer->add(std::move(node), outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i] == Recording::untracked) outputs[i] = outputs[i].traced({});
  }
  return outputs;
}

}  // namespace pairgrad
