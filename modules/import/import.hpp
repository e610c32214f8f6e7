#pragma once

#include "../../framework/io/weights.hpp"

// Other frameworks' weights. As with load_weights, it is all or nothing, and the error lists what does not fit.
namespace pairgrad {

struct ImportOptions {
  /// Where the stack, block or module lies in the file, in the file's own names. By default: the main Evoformer for
  /// AlphaFold and OpenFold, and the whole file for PyTorch.
  std::string prefix{};
  /// The path, in pairgrad's names, of the one module to fill: "block3" or "block3/pair_transition".
  std::string part{};
  /// Patterns of the paths to leave alone.
  std::vector<std::string> skip{};
};

/// Fills a PairStack, or a `part` of one, from AlphaFold's .npz of parameters, or from OpenFold's state dict as
/// safetensors. Either side may be split or fused. The rest of the model in the file is ignored.
void import_alphafold(const MutableMembers& module, const std::filesystem::path& path,
                      const ImportOptions& options = {});
void import_openfold(const MutableMembers& module, const std::filesystem::path& path,
                     const ImportOptions& options = {});

/// Fills a Linear, a Conv, a LayerNorm, an Embedding, or a module of them such as SelfAttention, from a PyTorch state
/// dict that uses the same member names. A ModuleList fills a std::vector, and a MultiheadAttention a SelfAttention.
void import_pytorch(const MutableMembers& module, const std::filesystem::path& path, const ImportOptions& options = {});

}  // namespace pairgrad
