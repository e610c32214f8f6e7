#include "recompute.hpp"

#include "../autodiff/recording.hpp"
#include "../autodiff/scheduler.hpp"
#include "../ops/call_log.hpp"
#include "../runtime/threads.hpp"

namespace pairgrad {
namespace {

// A hash of its bits, which the same plan repeats.
std::uint64_t fingerprint(const Tensor& x) {
  if (!x.defined()) return 0;
  const kernels::Array dense = kernels::contiguous(x);
  const Index bytes = x.size() * size_of(x.dtype());
  std::atomic<std::uint64_t> total = 0;
  kernels::parallel_pieces(bytes, 65536, [&](Index first, Index end) {
    const std::string_view piece(dense.data<char>() + first, end - first);
    total += std::hash<std::string_view>{}(piece) * (2 * first + 1);
  });
  return total;
}

// What is kept in place of the function's intermediate results, and the node of the tape that runs it again.
struct Replay {
  struct Input {
    Place place;
    Shape shape;
    DType dtype;

    Index slot_in(Recording& recording) const { return recording.slot_of(place, shape, dtype); }
  };

  detail::Replayable function;
  Moment first_run = now();
  std::vector<Input> inputs{};  // Whatever tracked tensors and parameters the first run used
  std::vector<std::uint64_t> fingerprints{};
  int thread_count = threads();
  Recording::Scope enclosing = Recording::current()->scope();
  std::shared_ptr<const Scheduler> scheduler = context().scheduler;
  bool at_once = context().at_once;

  std::vector<Tensor> run(const std::shared_ptr<Recording>& recording, bool is_first) const {
    Context inside = context();
    inside.recording = recording;
    inside.repeatable_since = now();
    inside.scheduler = scheduler;
    inside.at_once = at_once;
    if (!is_first && inside.replay_of == 0) inside.replay_of = first_run;
    const Override scopes(context(), std::move(inside));
    return function(is_first);
  }

  // The slots of the results, which are computed.
  static std::vector<Index> finish(Recording& recording, const std::vector<Tensor>& results) {
    compute(results, Purpose::backward);
    std::vector<Index> slots = recording.link(results).slots;
    slots.resize(results.size(), untracked);
    return slots;
  }

  void backward(std::span<Tensor> grads, InputGradients& to) {
    // The inputs' totals are lent to the new recording, so that its kernels add onto them in place.
    const auto recording = std::make_shared<Recording>(enclosing);
    for (std::size_t i = 0; i < inputs.size(); ++i) recording->add_gradient(inputs[i].slot_in(*recording), to.take(i));
    std::vector<Tensor> results = run(recording, false);
    const std::vector<Index> outputs = finish(*recording, results);
    require(outputs.size() == grads.size() && recording->imports().size() == inputs.size(),
            "recompute: the function used other tensors in its second run than in its first");
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!grads[i].defined() || outputs[i] == untracked) continue;
      require(grads[i].shape() == recording->slot(outputs[i]).shape,
              "recompute: the function returned shape {} in its first run and {} in its second", grads[i].shape(),
              recording->slot(outputs[i]).shape);
      recording->add_gradient(outputs[i], std::exchange(grads[i], {}));
    }
    const auto is_repeated = [](std::uint64_t first, const Tensor& x) { return first == fingerprint(x); };
    require(
        thread_count != threads() || std::equal(fingerprints.begin(), fingerprints.end(), results.begin(), is_repeated),
        "recompute: the function gave another result in its second run than in its first; it reads something that "
        "changed before backward, so pass that as an argument");
    results.clear();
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
  const std::shared_ptr<Recording> outer = Recording::current();  // NOLINT(performance-*): it is replaced below
  // A log needs to see each call, so that it can apply each rule. The function then runs once, as any other would.
  if (!outer->is_open() || CallLog::is_open()) {
    std::vector<Tensor> outputs = replay->run(context().recording, true);
    for (Tensor& output : outputs) output = unchanged(output);
    return outputs;
  }

  // The first run is recorded in outline, only to learn which tracked tensors and parameters it uses.
  const auto outline = std::make_shared<Recording>(replay->enclosing, false);
  std::vector<Tensor> outputs = replay->run(outline, true);
  const std::vector<Index> results = Replay::finish(*outline, outputs);
  for (const Tensor& output : outputs) replay->fingerprints.push_back(fingerprint(output));
  Recording::Node node{"recompute", {}, {}, [replay](auto grads, auto& to) { replay->backward(grads, to); }};
  for (const auto& [place, slot] : outline->imports()) {
    replay->inputs.push_back({place, outline->slot(slot).shape, outline->slot(slot).dtype});
    node.inputs.push_back(replay->inputs.back().slot_in(*outer));
  }
  node.outputs.resize(outputs.size(), untracked);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i] == untracked) continue;
    const Link link{node.inputs, outputs[i].origin().depends_on, outputs[i].origin().missed};
    outputs[i] = outputs[i].array();
    node.outputs[i] = outer->adopt(outputs[i], link);
  }
  if (!node.inputs.empty()) outer->add(std::move(node));
  return outputs;
}

}  // namespace pairgrad
