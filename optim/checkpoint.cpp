#include "checkpoint.hpp"

#include "../framework/io/formats.hpp"
#include "../framework/io/weights.hpp"
#include "../framework/ops/creation.hpp"
#include "../framework/runtime/machine.hpp"

namespace pairgrad {
namespace {

namespace fs = std::filesystem;

constexpr const char* version_key = "pairgrad_checkpoint";
constexpr Index history_columns = 5;
constexpr Index row_bytes = history_columns * sizeof(double);
constexpr Index most_unfiled_steps = 1024;

Tensor table_of(std::span<const StepMetrics> history) {
  std::vector<double> values;
  for (const auto& [loss, rate, norm, validation, scores] : history) {
    values.insert(values.end(), {loss, rate, norm, validation ? 1.0 : 0.0, validation.value_or(0)});
  }
  return tensor(values, Shape{std::ssize(history), history_columns});
}

// The last step in the history file is repeated here, to show that the two belong together.
void write(const fs::path& path, const Checkpoint& checkpoint, std::span<const StepMetrics> history, Index filed) {
  NamedTensors tensors{{"rng", tensor(std::vector<Index>(checkpoint.rng.begin(), checkpoint.rng.end()))},
                       {"history", table_of(history.subspan(std::max<Index>(0, filed - 1)))}};
  std::map<std::string, std::vector<double>> scores;
  for (double step = 1; const StepMetrics& metrics : history) {
    for (const auto& [name, value] : metrics.scores) scores[name].insert(scores[name].end(), {step, value});
    ++step;
  }
  for (const auto& [name, rows] : scores) tensors["scores/" + name] = tensor(rows, Shape{std::ssize(rows) / 2, 2});
  for (const auto& [name, x] : checkpoint.weights) tensors["weights/" + name] = x;
  for (const auto& [name, x] : checkpoint.optimizer) tensors["optimizer/" + name] = x;
  for (const auto& [name, x] : checkpoint.average) tensors["average/" + name] = x;
  Metadata metadata = checkpoint.settings;
  metadata[version_key] = filed > 0 ? "2" : "1";
  metadata["step"] = std::to_string(history.size());
  for (const auto& [name, value] : checkpoint.options) metadata["options/" + name] = value;
  save_arrays(path, tensors, metadata);
}

// The rows before `recent`. Training can go on without them, so if their file is of no use they are marked as lost.
std::vector<double> filed_values(const fs::path& path, Index steps, const std::vector<double>& recent,
                                 Checkpoint& checkpoint) {
  const auto lose = [&](std::string_view fault) {
    checkpoint.lost_steps = steps;
    checkpoint.history_fault = fmt::format("{} {}", path.string(), fault);
    std::vector<double> values(steps * history_columns, std::numeric_limits<double>::quiet_NaN());
    for (Index step = 0; step < steps; ++step) values[step * history_columns + 3] = 0;  // Not validated
    return values;
  };
  if (!fs::exists(path)) return lose("is missing");
  const Bytes bytes(path);
  if (steps >= bytes.size() / row_bytes) return lose("is truncated");
  io::Budget budget(bytes.size());
  std::vector<double> values = io::decode(bytes, 0, (steps + 1) * row_bytes, {io::Encoding::Kind::ieee_float, 8},
                                          {steps + 1, history_columns}, budget)
                                   .to_vector();
  if (!std::equal(recent.begin(), recent.begin() + 3, values.end() - history_columns))
    return lose("is from another run");
  values.resize(steps * history_columns);
  return values;
}

}  // namespace

fs::path history_file_of(const fs::path& checkpoint) { return fs::path(checkpoint).replace_extension(".history"); }

void save_checkpoint(const fs::path& path, const Checkpoint& checkpoint) {
  write(path, checkpoint, checkpoint.history, 0);
}

Index save_checkpoint(const fs::path& path, const Checkpoint& checkpoint, std::span<const StepMetrics> history,
                      Index filed) {
  if (std::ssize(history) - filed > most_unfiled_steps) {
    // Never truncated: the checkpoint that is on the disk may need what is there.
    concerning("cannot write " + history_file_of(path).string(), [&] {
      const File file = open_file(history_file_of(path), fs::exists(history_file_of(path)) ? "r+be" : "wbe");
      require_system(fseeko(file.get(), filed * row_bytes, SEEK_SET) == 0);
      io::write_values(file, table_of(history.subspan(filed)));
      flush_to_disk(file);
    });
    filed = std::ssize(history);
  }
  write(path, checkpoint, history, filed);
  return filed;
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  Arrays file = load_arrays(path);
  require(file.metadata.contains(version_key), "{} is not a pairgrad checkpoint", path.string());
  const bool is_whole = file.metadata[version_key] == "1";
  require(is_whole || file.metadata[version_key] == "2",
          "{} has checkpoint format {}, which is newer than this pairgrad's {}", path.string(),
          file.metadata[version_key], Checkpoint::format_version);
  const Index step = std::strtoll(file.metadata["step"].c_str(), nullptr, 10);
  const Tensor rng = file.tensors["rng"];
  const Tensor history = file.tensors["history"];
  require(rng.defined() && rng.shape() == Shape{4} && rng.dtype() == DType::int64 && history.defined() &&
              history.rank() == 2 && history.shape()[1] == history_columns &&
              (is_whole ? step == history.shape()[0] : step >= history.shape()[0] && history.size() > 0) &&
              step < available_memory() / Index{sizeof(StepMetrics)},
          "{} is damaged: its step, history or random state is wrong", path.string());

  Checkpoint checkpoint{
      under("weights", file.tensors), under("optimizer", file.tensors), {}, under("options", file.metadata)};
  checkpoint.average = under("average", file.tensors);
  std::copy_n(rng.to_vector<Index>().begin(), checkpoint.rng.size(), checkpoint.rng.begin());
  std::vector<double> values = history.to_vector();
  if (!is_whole) {
    const std::vector<double> earlier = concerning(history_file_of(path).string(), [&] {
      return filed_values(history_file_of(path), step - history.shape()[0], values, checkpoint);
    });
    values.insert(values.begin(), earlier.begin(), earlier.end());
  }
  for (auto row = values.begin(); row != values.end(); row += history_columns) {
    checkpoint.history.push_back({row[0], row[1], row[2], row[3] != 0 ? std::optional(row[4]) : std::nullopt});
  }
  for (const auto& [name, table] : under("scores", file.tensors)) {
    const std::vector<double> rows = table.to_vector();
    for (std::size_t i = 0; i + 1 < rows.size(); i += 2) {
      require(rows[i] >= 1 && rows[i] <= static_cast<double>(step), "{} is damaged: its {} is of no step",
              path.string(), name);
      checkpoint.history[static_cast<Index>(rows[i]) - 1].scores[name] = rows[i + 1];
    }
  }
  checkpoint.settings = std::move(file.metadata);
  std::erase_if(checkpoint.settings, [](const auto& entry) {
    return entry.first == version_key || entry.first == "step" || entry.first.starts_with("options/");
  });
  return checkpoint;
}

}  // namespace pairgrad
