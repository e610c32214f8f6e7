#include "pairgrad/framework/recompute.hpp"

#include "pairgrad/framework/planner/deferred.hpp"
#include "pairgrad/framework/recording.hpp"

namespace pairgrad {
namespace {

struct Replay {
  struct Input {
    Trace trace;
    Shape shape;
    DType dtype;

    Index slot_in(Recording& recording) const { return recording.slot_of(trace, shape, dtype); }
  };

  detail::Replayable function;
  Moment first_run = now();
  std::vector<Input> inputs{};  // Whatever tracked tensors and parameters the first run used

  std::vector<Tensor> run(const std::shared_ptr<Recording>& recording, bool is_first) const {
    Context inside = context();
    inside.recording = recording;
    inside.isolated_at = now();
    if (!is_first && inside.replay_of == 0) inside.replay_of = first_run;
    const Override scopes(context(), std::move(inside));
    return function(is_first);
  }

  // The slots of the results, which are computed.
  static std::vector<Index> finish(Recording& recording, const std::vector<Tensor>& results) {
    compute_for_backward(results);
    std::vector<Index> slots = recording.slots_of(results);
    slots.resize(results.size(), untracked);
    return slots;
  }

  void backward(std::span<Tensor> grads, InputGradients& to) {
    // The inputs' totals are lent to the new recording, so that its kernels add onto them in place.
    const auto recording = std::make_shared<Recording>(Recording::Kind::nested);
    for (std::size_t i = 0; i < inputs.size(); ++i) recording->add_gradient(inputs[i].slot_in(*recording), to.take(i));
    const std::vector<Index> outputs = finish(*recording, run(recording, false));
    require(outputs.size() == grads.size() && recording->imports().size() == inputs.size(),
            "recompute: the function used other tensors in its second run than in its first");
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!grads[i].defined() || outputs[i] == untracked) continue;
      require(grads[i].shape() == recording->slot(outputs[i]).shape,
              "recompute: the function returned shape {} in its first run and {} in its second", grads[i].shape(),
              recording->slot(outputs[i]).shape);
      recording->add_gradient(outputs[i], std::exchange(grads[i], {}));
    }
    function = nullptr;
    recording->unwind();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tensor gradient = recording->take_gradient(inputs[i].slot_in(*recording));
      if (gradient.defined()) to.add(i, std::move(gradient));
    }
  }
};

}  // namespace

std::vector<Tensor> detail::record_replay(Replayable function) {
  const auto replay = std::make_shared<Replay>(Replay{std::move(function)});
  const std::shared_ptr<Recording> outer = Recording::current();
  if (!outer->records()) return replay->run(nullptr, true);

  const auto outline = std::make_shared<Recording>(Recording::Kind::outline);
  std::vector<Tensor> outputs = replay->run(outline, true);
  const std::vector<Index> results = Replay::finish(*outline, outputs);
  Recording::Node node{"recompute", {}, {}, [replay](auto grads, auto& to) { replay->backward(grads, to); }};
  for (const auto& [trace, slot] : outline->imports()) {
    replay->inputs.push_back({trace, outline->slot(slot).shape, outline->slot(slot).dtype});
    node.inputs.push_back(replay->inputs.back().slot_in(*outer));
  }
  const bool tracked =
      std::any_of(node.inputs.begin(), node.inputs.end(), [](Index slot) { return slot != untracked; });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool varies = tracked && results[i] != untracked;
    outputs[i] = varies ? outer->leaf(outputs[i]) : outputs[i].traced({});
    node.outputs.push_back(varies ? outputs[i].trace().slot : untracked);
  }
  if (tracked) outer->add(std::move(node));
  return outputs;
}

}  // namespace pairgrad
