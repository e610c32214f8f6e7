#include "model.hpp"

#include "trace.hpp"

Model::Model(const ModelOptions& chosen, pg::Rng& rng)
    : options(chosen),
      embed_offset(offset_classes, options.channels, rng),
      embed_contact(2, options.channels, rng),
      final_norm(options.channels),
      half_logits(options.channels, bins, rng, {.init = pg::Init::zero}) {
  for (pg::Index i = 0; i < options.blocks; ++i) {
    if (options.no_triangles) {
      transitions.emplace_back(pg::TransitionOptions{.channels = options.channels}, rng);
    } else {
      blocks.emplace_back(pg::PairBlockOptions{.channels = options.channels, .heads = ModelOptions::heads}, rng);
    }
  }
}

void Model::visit(pg::Visitor& v) {
  v("embed_offset", embed_offset);
  v("embed_contact", embed_contact);
  v("block", blocks);
  v("transition", transitions);
  v("final_norm", final_norm);
  v("half_logits", half_logits);
  v("baselines", baselines);
}

pg::Tensor Model::logits(const Example& example) const {
  pg::Tensor pair = embed_offset(example.offsets) + embed_contact(pg::cast(example.contacts, pg::DType::int64));
  for (const pg::PairBlock& block : blocks) pair = block(pair);
  for (const pg::Transition& transition : transitions) pair += transition(pair);
  const pg::Tensor half = half_logits(final_norm(pair));
  return half + pg::transpose(half, 0, 1);
}

Prediction Model::predict(const Example& example) const {
  const pg::NoGrad constants;
  const pg::Tensor centres = pg::arange(bins) + first_bin_centre;
  const pg::Tensor powers = pg::stack({centres, pg::square(centres)}, -1);
  const pg::Tensor moments = pg::compute(pg::matmul(pg::softmax(logits(example)), powers));
  const pg::Tensor mean = pg::select(moments, -1, 0);
  return {pg::where(example.offsets == most_offset, 0, mean), pg::relu(pg::select(moments, -1, 1) - pg::square(mean))};
}

// The factors are measured peaks, in pair tensors, with a margin.
double memory_for(const ModelOptions& model, std::size_t residues, bool training) {
  const auto blocks = static_cast<double>(model.blocks);
  const auto channels = static_cast<double>(model.channels);
  const double bytes_per_channel = 4 * static_cast<double>(residues * residues);
  const double stored = 9 + (training ? blocks * (model.no_triangles ? 2 : 18) : 0);
  const double unbounded = 9 + (training ? blocks * (model.no_triangles ? 8 : 52) : 0);
  const double budget =
      static_cast<double>(pg::Tiling{}.lean_above_bytes) / std::max(1.0, bytes_per_channel * channels);
  const double pair_tensors = std::clamp(9 + budget, stored, unbounded);
  const double weights = 4 * blocks * 31 * channels * channels * (training ? 14 : 4);
  return bytes_per_channel * (pair_tensors * channels + 5 * bins) + weights;
}

void require_memory(const ModelOptions& model, std::size_t residues, bool training, const std::string& subject,
                    std::string_view advice) {
  const double needed = memory_for(model, residues, training);
  const auto available = static_cast<double>(pg::available_memory());
  pg::require(needed <= available, "{} would need about {:.1f} GiB of memory, but there are {:.1f}; {}", subject,
              needed / (1 << 30), available / (1 << 30), advice);
}

Scores score(const Model& model, const std::vector<Chain>& chains, bool with_traces) {
  Scores mean;
  std::vector<double> rmsds;
  const auto count = static_cast<double>(chains.size());
  for (const Chain& chain : chains) {
    const Example example = example_of(chain);
    const Prediction prediction = model.predict(example);
    if (with_traces) rmsds.push_back(rmsd(trace_of(prediction, example, chain), chain));
    mean.model += error_of(prediction.distances, example) / count;
    mean.by_offset += error_of(pg::gather(model.baselines.by_offset, example.offsets), example) / count;
    mean.by_hops += error_of(pg::gather(model.baselines.by_hops, hops_of(example.contacts)), example) / count;
  }
  std::sort(rmsds.begin(), rmsds.end());
  if (with_traces) mean.rmsd = (rmsds[rmsds.size() / 2] + rmsds[(rmsds.size() - 1) / 2]) / 2;
  return mean;
}

void print_scores(const Scores& scores, std::string_view on_what) {
  fmt::print(
      "Mean distance error on {}:\n  model                      {:.3f} Å\n  baseline by offset         {:.3f} Å\n"
      "  baseline by contact hops   {:.3f} Å\n",
      on_what, scores.model, scores.by_offset, scores.by_hops);
  if (scores.rmsd) fmt::print("Median RMSD of the 3-D traces: {:.3f} Å\n", *scores.rmsd);
}
