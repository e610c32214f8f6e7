#include "run_folder.hpp"

#include <sys/file.h>

#include <fstream>
#include <iostream>
#include <sstream>

namespace pairgrad {
namespace {

namespace fs = std::filesystem;

std::string csv_cell(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace

RunFolder::RunFolder(fs::path path, ExistingRun existing) : path_(std::move(path)) {
  std::error_code error;
  require(existing != ExistingRun::resume || fs::exists(path_ / checkpoint_name, error),
          "{} holds no checkpoint to resume from; start the run without resuming", path_.string());
  fs::create_directories(path_, error);
  require(!error, "cannot make the folder {}: {}", path_.string(), error.message());
  lock_ = concerning("cannot write " + path_.string(), [&] { return open_file(path_ / ".lock", "ae"); });
  // The system drops the lock when its process ends, however that happens.
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0) {
    require(errno != EWOULDBLOCK, "another process is training in {}", path_.string());
    // Cluster file systems often have no locks, and the run goes on without one. 524 is the kernel's own ENOTSUPP.
    const bool has_no_locks = errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP || errno == 524;
    require(has_no_locks, "cannot lock {}: {}", path_.string(), std::generic_category().message(errno));
  }
  for (const char* name : {checkpoint_name, weights_name, best_name, metrics_name}) {
    require(existing != ExistingRun::refuse || !fs::exists(path_ / name),
            "{} already holds a run; ask to resume or overwrite it, or choose another folder", path_.string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (entry.path().string().ends_with(partial_file_ending)) fs::remove(entry.path(), error);
  }
}

std::string RunFolder::csv_row(Index step, const StepMetrics& metrics) const {
  std::string row =
      fmt::format("{},{:.9g},{:.9g},{:.9g},", step, metrics.loss, metrics.learning_rate, metrics.gradient_norm);
  if (metrics.validation) row += fmt::format("{:.9g}", *metrics.validation);
  for (const std::string& name : score_names_) {
    row += metrics.scores.contains(name) ? fmt::format(",{:.9g}", metrics.scores.at(name)) : ",";
  }
  return row + '\n';
}

void RunFolder::recover_history(Checkpoint& saved) const {
  std::vector<StepMetrics> rows;
  Index recovered = 0;
  std::ifstream file(path_ / metrics_name);
  for (std::string line; std::getline(file, line);) {
    std::istringstream cells(line);
    std::array<std::string, 5> cell;
    for (std::string& text : cell) std::getline(cells, text, ',');
    if (cell[0] != std::to_string(rows.size() + 1)) continue;
    if (std::ssize(rows) == saved.lost_steps) {
      // The first row that the checkpoint has shows whether the file is this run's.
      if (csv_row(saved.lost_steps + 1, saved.history[saved.lost_steps])
              .starts_with(fmt::format("{},{},{},{},", cell[0], cell[1], cell[2], cell[3])))
        recovered = saved.lost_steps;
      break;
    }
    const auto number = [&](int i) { return std::strtod(cell[i].c_str(), nullptr); };
    rows.push_back({number(1), number(2), number(3), cell[4].empty() ? std::nullopt : std::optional(number(4)),
                    saved.history[rows.size()].scores});
  }
  std::copy_n(rows.begin(), recovered, saved.history.begin());
  std::cerr << fmt::format("{}, so the metrics of the first {} steps {}; the training is unaffected\n",
                           saved.history_fault, saved.lost_steps,
                           recovered > 0 ? "are taken from metrics.csv, to nine digits" : "are lost, and read as NaN");
}

void RunFolder::restart_metrics(const std::vector<StepMetrics>& history) {
  for (const StepMetrics& metrics : history) {
    for (const auto& [name, value] : metrics.scores) score_names_.insert(name);
  }
  std::string text = "step,loss,learning_rate,gradient_norm,validation";
  for (const std::string& name : score_names_) text += ',' + csv_cell("validation_" + name);
  text += '\n';
  for (Index step = 0; const StepMetrics& metrics : history) text += csv_row(++step, metrics);
  replace_file(path_ / metrics_name, text);
  metrics_ = concerning("cannot write " + (path_ / metrics_name).string(),
                        [&] { return open_file(path_ / metrics_name, "ae"); });
}

void RunFolder::append_metrics(const std::vector<StepMetrics>& history) {
  for (const auto& [name, value] : history.back().scores) {
    if (!score_names_.contains(name)) return restart_metrics(history);
  }
  concerning("cannot write " + (path_ / metrics_name).string(), [&] {
    write_bytes(metrics_, csv_row(std::ssize(history), history.back()));
    require_system(std::fflush(metrics_.get()) == 0);
  });
}

}  // namespace pairgrad
