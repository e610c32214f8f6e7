// gemmi's own models are not used, since what they take for a chain differs between its versions.
#include "atoms.hpp"

#include <zlib.h>

#include <cmath>
#include <gemmi/cif.hpp>
#include <gemmi/mmread.hpp>
#include <gemmi/resinfo.hpp>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace {

constexpr const char* later_models = "left out the models after the first";

// zlib passes plain files through. It reports a truncated one only if asked.
std::string read_text(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error(std::generic_category().message(errno));
  std::string text;
  std::vector<char> piece(1 << 16);
  int code = Z_OK;
  for (int count = 1; count > 0 && code == Z_OK;) {
    count = gzread(file.get(), piece.data(), piece.size());
    gzerror(file.get(), &code);  // After each read, since the next one may clear it.
    text.append(piece.data(), std::max(count, 0));
    if (text.size() > most_structure_bytes) throw std::runtime_error("it is past the limit of 1 GiB of text");
  }
  if (code == Z_ERRNO) throw std::runtime_error(std::generic_category().message(errno));
  if (code != Z_OK)
    throw std::runtime_error(code == Z_BUF_ERROR ? "the gzip data is truncated" : "the gzip data is damaged");

  if (text.find('\0') != std::string::npos) throw std::runtime_error("it is not plain text; save it as ASCII or UTF-8");
  if (text.rfind("\xEF\xBB\xBF", 0) == 0) text.erase(0, 3);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

double number_in(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return text.empty() || (*end != '\0' && *end != '(') ? NAN : value;  // mmCIF may add an uncertainty, as in 1.5(2).
}

std::vector<Atom> pdb_atoms(const std::string& text, Notes& notes) {
  std::vector<Atom> atoms;
  std::istringstream lines(text);
  bool has_ended = false;
  for (std::string line; std::getline(lines, line);) {
    const auto starts_with = [&](const char* word) { return line.rfind(word, 0) == 0; };
    has_ended = has_ended || (!atoms.empty() && (starts_with("END") || starts_with("MODEL")));
    if (!starts_with("ATOM") && !starts_with("HETATM")) continue;
    if (has_ended) {
      notes.emplace_back(later_models);
      break;
    }
    const bool is_whole = line.size() >= 54;
    line.resize(80, ' ');
    const auto columns = [&](int first, int last) { return gemmi::trim_str(line.substr(first - 1, last - first + 1)); };
    // Old files have the entry's code and a line number where the segment now is.
    const std::string segment = std::isdigit(static_cast<unsigned char>(line[79])) == 0 ? columns(73, 76) : "";
    atoms.push_back(
        {columns(13, 16),
         columns(17, 17),
         columns(77, 78),
         columns(18, 20),
         columns(23, 27),
         columns(22, 22),
         columns(21, 21),
         segment,
         starts_with("HETATM"),
         {number_in(columns(31, 38)), number_in(columns(39, 46)), is_whole ? number_in(columns(47, 54)) : NAN}});
  }
  return atoms;
}

std::vector<Atom> mmcif_atoms(const std::string& text, const std::string& name, Notes& notes) {
  const std::vector<std::string> tags{"Cartn_x",        "Cartn_y",        "Cartn_z",       "?auth_atom_id",
                                      "?label_atom_id", "?label_alt_id",  "?type_symbol",  "?auth_comp_id",
                                      "?label_comp_id", "?auth_seq_id",   "?label_seq_id", "?pdbx_PDB_ins_code",
                                      "?auth_asym_id",  "?label_asym_id", "?group_PDB",    "?pdbx_PDB_model_num"};
  enum {
    x,
    y,
    z,
    auth_atom,
    atom,
    conformer,
    element,
    auth_residue,
    residue,
    auth_number,
    number,
    insertion,
    auth_chain,
    chain,
    group,
    model
  };
  gemmi::cif::Document document = gemmi::cif::read_memory(text.data(), text.size(), name.c_str());
  std::vector<Atom> atoms;
  std::string first_model;
  bool has_more = false;
  for (gemmi::cif::Block& block : document.blocks) {
    const bool is_later_block = !atoms.empty();
    for (gemmi::cif::Table::Row row : block.find("_atom_site.", tags)) {
      const auto field = [&](int column) { return row.has2(column) ? row.str(column) : ""; };
      const auto either = [&](int first, int second) { return field(field(first).empty() ? second : first); };
      if (atoms.empty()) first_model = field(model);
      if (is_later_block || field(model) != first_model) {
        has_more = true;
        continue;
      }
      atoms.push_back({either(atom, auth_atom),
                       field(conformer),
                       field(element),
                       either(residue, auth_residue),
                       either(auth_number, number) + field(insertion),
                       either(auth_chain, chain),
                       "",
                       "",
                       field(group) == "HETATM",
                       {number_in(field(x)), number_in(field(y)), number_in(field(z))}});
    }
  }
  if (has_more) notes.emplace_back(later_models);
  return atoms;
}

}  // namespace

std::vector<Atom> read_atoms(const std::filesystem::path& path, Notes& notes) {
  const std::string text = read_text(path);
  const bool is_mmcif = text.size() > 8 && gemmi::coor_format_from_content(text.data(), text.data() + text.size()) ==
                                               gemmi::CoorFormat::Mmcif;
  return is_mmcif ? mmcif_atoms(text, path.filename().string(), notes) : pdb_atoms(text, notes);
}

bool is_known_amino_acid(const std::string& residue) { return gemmi::find_tabulated_residue(residue).is_amino_acid(); }
