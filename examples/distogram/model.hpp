#pragma once

#include "task.hpp"

struct ModelOptions {
  pg::Index blocks = 2;
  pg::Index channels = 32;
  bool no_triangles = false;

  static constexpr pg::Index heads = 4;
};

/// The mean and the variance of each distance, [N, N].
struct Prediction {
  pg::Tensor distances, variances;
};

/// Embeds each pair's contact and offset, runs pair blocks, and gives a distribution over the distance bins.
struct Model {
  ModelOptions options;
  pg::Embedding embed_offset;
  pg::Embedding embed_contact;
  std::vector<pg::PairBlock> blocks;
  std::vector<pg::Transition> transitions;  ///< In place of the blocks, if there are to be no triangles
  pg::LayerNorm final_norm;
  pg::Linear half_logits;
  Baselines baselines;

  Model(const ModelOptions& chosen, pg::Rng& rng);
  void visit(pg::Visitor& v);

  /// [N, N, bins], symmetric
  pg::Tensor logits(const Example& example) const;
  Prediction predict(const Example& example) const;
};

/// About how many bytes the model needs on so many residues.
double memory_for(const ModelOptions& model, std::size_t residues, bool training);

/// Throws, with the estimate and `advice`, unless the model fits in memory on so many residues.
void require_memory(const ModelOptions& model, std::size_t residues, bool training, const std::string& subject,
                    std::string_view advice);

/// Mean errors in Å.
struct Scores {
  double model = 0;
  double by_offset = 0;
  double by_hops = 0;
  std::optional<double> rmsd{};  ///< The median over the chains
};

/// Each chain needs a pair that is not in contact.
Scores score(const Model& model, const std::vector<Chain>& chains, bool with_traces = false);
void print_scores(const Scores& scores, std::string_view on_what);
