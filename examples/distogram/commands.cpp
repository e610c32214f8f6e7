#include "commands.hpp"

#include <strings.h>

#include <cctype>

#include "dataset.hpp"
#include "figure.hpp"
#include "trace.hpp"
#include "training.hpp"

namespace fs = std::filesystem;

namespace {

void require_free(const std::string& prefix, const fs::path& input, bool overwrite) {
  for (const char* ending : {".npy", ".png", ".pdb"}) {
    if (!fs::exists(prefix + ending)) continue;
    pg::require(!fs::equivalent(prefix + ending, input), "--out would overwrite the input {}; choose another prefix",
                input.string());
    pg::require(overwrite, "{}{} is there already; give --overwrite to replace it, or choose another prefix", prefix,
                ending);
  }
}

bool holds_arrays(const fs::path& file) {
  const auto ends_in = [&](const char* ending) { return strcasecmp(file.extension().c_str(), ending) == 0; };
  return ends_in(".npy") || ends_in(".npz") || ends_in(".safetensors");
}

void require_structures(const Paths& inputs) {
  for (const fs::path& input : inputs)
    pg::require(!holds_arrays(input), "{} is not a structure; only predict takes a contact map", input.string());
}

// The file's only array, or its only square one.
pg::Tensor contact_map_in(const fs::path& file) {
  const pg::NamedTensors arrays = pg::load_arrays(file).tensors;
  std::vector<std::string> squares;
  for (const auto& [name, x] : arrays) {
    if (arrays.size() == 1 || (x.rank() == 2 && x.shape()[0] == x.shape()[1])) squares.push_back(name);
  }
  pg::require(squares.size() == 1, "{} must hold one N x N array, but has: {}", file.string(), pg::a_few_of(squares));
  return arrays.at(squares[0]);
}

// For a contact map, the chain has only the name of its file.
void write_prediction(const Model& model, const Example& example, const Chain& chain, const std::string& prefix) {
  fs::create_directories(fs::absolute(prefix).parent_path());
  const Prediction prediction = model.predict(example);
  pg::save_array(prefix + ".npy", prediction.distances);
  const pg::Tensor trace = trace_of(prediction, example, chain);
  pg::replace_file(prefix + ".pdb", as_pdb(trace, chain));
  draw_figure(prefix + ".png", title_of(chain), chain, example, prediction.distances, trace);
  fmt::print("{0}: wrote {1}.npy, {1}.pdb and {1}.png{2}\n", title_of(chain), prefix,
             chain.points.empty() ? "" : fmt::format("; RMSD {:.3f} Å", rmsd(trace, chain)));
}

// An ending for each chain's files that is safe in a path, and distinct even where the file system ignores case.
std::vector<std::string> endings_for(const std::vector<Chain>& chains) {
  if (chains.size() == 1) return {""};
  std::vector<std::string> endings;
  for (const Chain& chain : chains) {
    std::string ending = '_' + chain.name;
    std::replace_if(
        ending.begin(), ending.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    const auto same = [&](const std::string& other) { return strcasecmp(other.c_str(), ending.c_str()) == 0; };
    if (std::any_of(endings.begin(), endings.end(), same)) ending += fmt::format("-{}", endings.size() + 1);
    endings.push_back(ending);
  }
  return endings;
}

// Text that neither splits the row nor reads as a formula in a spreadsheet.
std::string as_cell(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return text.find_first_of("=+-@\"") == 0 ? '\'' + text : text;
}

void print_row(const Chain& chain) {
  const std::size_t n = chain.points.size();
  pg::Index contacts = 0;
  double total = 0;
  for (std::size_t j = 0; j < n; ++j) {
    for (std::size_t i = 0; i < j; ++i) {
      const double apart = distance(chain.points[i], chain.points[j]);
      contacts += apart < contact_distance ? 1 : 0;
      total += apart;
    }
  }
  fmt::print("{}\t{}\t{}\t{}\t{}\n", as_cell(chain.file), as_cell(chain.name), n, n > 0 ? std::to_string(contacts) : "",
             n > 1 ? fmt::format("{:.3f}", 2 * total / static_cast<double>(n * (n - 1))) : "");
}

}  // namespace

void evaluate(const fs::path& run, const Paths& inputs, bool as_json) {
  require_structures(inputs);
  const Model model = load_model(run);
  Dataset dataset = load_dataset(inputs);
  drop_too_long(model.options, dataset);
  const Scores scores = score(model, dataset.chains, true);
  if (!as_json) return print_scores(scores, fmt::format("{} chain(s)", dataset.chains.size()));
  fmt::print(
      R"({{"mae": {:.4f}, "mae_by_offset": {:.4f}, "mae_by_hops": {:.4f}, "rmsd": {:.4f}, "chains": {}, "skipped": {}}})"
      "\n",
      scores.model, scores.by_offset, scores.by_hops, *scores.rmsd, dataset.chains.size(), dataset.skipped);
}

void predict(const fs::path& run, const fs::path& input, const fs::path& prefix, bool overwrite) {
  pg::require(prefix.has_filename(), "--out is the start of the files' names, such as {}",
              (prefix / "prediction").string());
  pg::require(!fs::is_directory(input), "{} is a folder, but predict takes one file", input.string());
  const Model model = load_model(run);
  if (holds_arrays(input)) {
    const pg::Tensor map = contact_map_in(input);
    require_memory(model.options, map.rank() == 2 ? std::min(map.shape()[0], map.shape()[1]) : 0, false, input.string(),
                   "split the map into domains, or train with lower --channels");
    const Example example = example_of(map);
    require_free(prefix.string(), input, overwrite);
    return write_prediction(model, example, {input.filename().string(), "", {}, {}}, prefix.string());
  }
  const std::vector<Chain> chains = load_dataset({input}).chains;
  const std::vector<std::string> endings = endings_for(chains);
  for (std::size_t i = 0; i < chains.size(); ++i) {
    Dataset one{{chains[i]}};
    drop_too_long(model.options, one);
    require_free(prefix.string() + endings[i], input, overwrite);
  }
  for (std::size_t i = 0; i < chains.size(); ++i) {
    write_prediction(model, example_of(chains[i]), chains[i], prefix.string() + endings[i]);
  }
}

bool inspect(const Paths& inputs) {
  require_structures(inputs);
  int unreadable = 0;
  fmt::print("file\tchain\tresidues\tcontacts\tmean_distance\n");
  for (const fs::path& input : inputs) {
    for (const fs::path& file : structure_files(input)) {
      try {
        const std::vector<Chain> chains = read_and_report(file);
        for (const Chain& chain : chains) print_row(chain);
        if (chains.empty()) print_row({file.filename().string(), "", {}, {}});
      } catch (const std::exception& error) {
        fmt::print(stderr, "cannot read {}: {}\n", file.string(), error.what());
        ++unreadable;
      }
    }
  }
  if (unreadable > 0) fmt::print(stderr, "{} file(s) could not be read\n", unreadable);
  return unreadable == 0;
}
