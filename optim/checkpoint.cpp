#include "pairgrad/optim/checkpoint.hpp"

#include "pairgrad/framework/io/weights.hpp"
#include "pairgrad/framework/ops/creation.hpp"

namespace pairgrad {
namespace {

constexpr const char* version_key = "pairgrad_checkpoint";
constexpr Index history_columns = 5;

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  std::vector<double> history;
  for (const auto& [loss, rate, norm, validation] : checkpoint.history) {
    history.insert(history.end(), {loss, rate, norm, validation ? 1.0 : 0.0, validation.value_or(0)});
  }
  const Index step = std::ssize(checkpoint.history);
  NamedTensors tensors{{"rng", tensor(std::vector<Index>(checkpoint.rng.begin(), checkpoint.rng.end()))},
                       {"history", tensor(history, Shape{step, history_columns})}};
  for (const auto& [name, x] : checkpoint.weights) tensors["weights/" + name] = x;
  for (const auto& [name, x] : checkpoint.optimizer) tensors["optimizer/" + name] = x;
  Metadata metadata{{version_key, std::to_string(Checkpoint::format_version)}, {"step", std::to_string(step)}};
  for (const auto& [name, value] : checkpoint.options) metadata["options/" + name] = value;
  save_arrays(path, tensors, metadata);
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  Arrays file = load_arrays(path);
  require(file.metadata.contains(version_key), "{} is not a pairgrad checkpoint", path.string());
  require(file.metadata[version_key] == std::to_string(Checkpoint::format_version),
          "{} has checkpoint format {}, which is newer than this pairgrad's {}", path.string(),
          file.metadata[version_key], Checkpoint::format_version);
  const Tensor rng = file.tensors["rng"];
  const Tensor history = file.tensors["history"];
  require(rng.defined() && rng.shape() == Shape{4} && rng.dtype() == DType::int64 && history.defined() &&
              history.rank() == 2 && history.shape()[1] == history_columns &&
              file.metadata["step"] == std::to_string(history.shape()[0]),
          "{} is damaged: its step, history or random state is wrong", path.string());

  Checkpoint checkpoint{
      under("weights", file.tensors), under("optimizer", file.tensors), {}, under("options", file.metadata)};
  std::copy_n(rng.to_vector<Index>().begin(), checkpoint.rng.size(), checkpoint.rng.begin());
  const std::vector<double> values = history.to_vector();
  for (auto row = values.begin(); row != values.end(); row += history_columns) {
    checkpoint.history.push_back({row[0], row[1], row[2], row[3] != 0 ? std::optional(row[4]) : std::nullopt});
  }
  return checkpoint;
}

}  // namespace pairgrad
