// gemmi's own models are not used, since what they take for a chain differs between its versions.
#include "atoms.hpp"

#include <zlib.h>

#include <cmath>
#include <gemmi/cif.hpp>
#include <gemmi/mmread.hpp>
#include <gemmi/resinfo.hpp>
#include <gemmi/unitcell.hpp>
#include <memory>
#include <regex>
#include <set>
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

  // BinaryCIF is MessagePack, which spells a key of ten letters with this byte before it.
  if (text.find("\252dataBlocks") != std::string::npos)
    throw std::runtime_error("it is BinaryCIF, which is not read; get the structure as mmCIF or PDB");
  if (text.find('\0') != std::string::npos) throw std::runtime_error("it is not plain text; save it as ASCII or UTF-8");
  if (text.rfind("\xEF\xBB\xBF", 0) == 0) text.erase(0, 3);
  // Old Macs end a line with CR alone, and text that is copied from a web page has no-break spaces.
  std::size_t size = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
    if (text[i] == '\xC2' && text[i + 1] == '\xA0') text[++i] = ' ';
    text[size++] = text[i];
  }
  text.resize(size);
  return text;
}

double number_in(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return text.empty() || (*end != '\0' && *end != '(') ? NAN : value;  // mmCIF may add an uncertainty, as in 1.5(2).
}

// For a record whose coordinates are not in their columns. Its names may not be either, and its residue would then
// vanish. Only a CA or a CB matters: the waters of a large system often overflow their numbers.
void require_no_shift(const std::string& line, int number) {
  static const std::regex point_atom("[^A-Z]C[AB](?![A-Z0-9])");
  static const std::regex with_point(R"(^[^*]*?(-?\d+\.\d+\s*){3})");  // Stars are a coordinate that overflowed.
  if (!std::regex_search(line, point_atom)) return;
  const std::string place = "line " + std::to_string(number);
  if (std::any_of(line.begin(), line.begin() + 54, [](unsigned char c) { return c > 127; }))
    throw std::runtime_error(place + " has a character that is not ASCII; type it again with plain spaces");
  if (std::regex_search(line, with_point)) {
    throw std::runtime_error("the columns of " + place +
                             " are shifted, as by a name or a number that is too long: PDB has the coordinates in "
                             "columns 31 to 54; save it as mmCIF");
  }
}

Frame pdb_frame(const std::string& text, Notes& notes) {
  Frame frame;
  std::vector<Atom>& atoms = frame.atoms;
  std::istringstream lines(text);
  bool has_ended = false;
  bool is_trace = false;
  std::vector<std::string> serials;
  std::set<std::pair<std::string, std::string>> bonds;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line.erase(0, line.find_first_not_of(" \t"));
    const bool is_whole = line.size() >= 54;
    line.resize(80, ' ');
    const auto starts_with = [&](const char* word) { return line.rfind(word, 0) == 0; };
    const auto columns = [&](int first, int last) { return gemmi::trim_str(line.substr(first - 1, last - first + 1)); };
    const auto value = [&](int first, int last) { return number_in(columns(first, last)); };
    if (starts_with("ENDROOT"))
      throw std::runtime_error("it is a PDBQT torsion tree, whose atoms are not in the chain's order; save it as PDB");
    if (starts_with("CRYST1") && !has_ended)
      frame.box = {value(7, 15), value(16, 24), value(25, 33), value(34, 40), value(41, 47), value(48, 54)};
    is_trace = is_trace || starts_with(trace_remark);
    if (is_trace && starts_with("CONECT")) bonds.emplace(columns(7, 11), columns(12, 16));
    has_ended = has_ended || (!atoms.empty() && (starts_with("END") || starts_with("MODEL")));
    if (!starts_with("ATOM") && !starts_with("HETATM")) continue;
    if (has_ended) {
      notes.emplace_back(later_models);
      break;
    }
    Point point{value(31, 38), value(39, 46), value(47, 54)};
    if (std::isnan(point[0] + point[1] + point[2]) || line[29] != ' ') require_no_shift(line, number);
    if (!is_whole) point[2] = NAN;  // It may have lost digits.
    // Where the segment is, old files have the entry's code and then a line number, and PDBQT has a charge.
    const bool has_segment = std::isdigit(static_cast<unsigned char>(line[79])) == 0 && line[72] != '.';
    atoms.push_back({columns(13, 16), columns(17, 17), columns(77, 78), columns(18, 20), columns(23, 27),
                     columns(22, 22), columns(21, 21), has_segment ? columns(73, 76) : "", starts_with("HETATM"),
                     point});
    if (is_trace) serials.push_back(columns(7, 11));
  }
  // A program that adds atoms or chains to a trace may keep its remark.
  const auto is_traced = [&](const Atom& atom) {
    return (atom.name == "CA" || atom.name == "CB") && atom.chain == atoms[0].chain;
  };
  if (serials.size() == atoms.size() && std::all_of(atoms.begin(), atoms.end(), is_traced)) {
    for (std::size_t i = 0; i < atoms.size(); ++i)
      atoms[i].follows = i > 0 && bonds.count({serials[i - 1], serials[i]}) > 0;
  }
  return frame;
}

Box box_in(gemmi::cif::Block& block) {
  Box box{};
  for (gemmi::cif::Table::Row row :
       block.find("_cell.", {"length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"})) {
    std::transform(row.begin(), row.end(), box.begin(), number_in);
  }
  return box;
}

Frame mmcif_frame(const std::string& text, const std::string& name, Notes& notes) {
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
  Frame frame;
  std::vector<Atom>& atoms = frame.atoms;
  std::string first_model;
  bool has_more = false;
  for (gemmi::cif::Block& block : document.blocks) {
    const bool is_later_block = !atoms.empty();
    if (!is_later_block) frame.box = box_in(block);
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
  return frame;
}

}  // namespace

Frame read_frame(const std::filesystem::path& path, Notes& notes) {
  const std::string text = read_text(path);
  const bool is_mmcif = text.size() > 8 && gemmi::coor_format_from_content(text.data(), text.data() + text.size()) ==
                                               gemmi::CoorFormat::Mmcif;
  return is_mmcif ? mmcif_frame(text, path.filename().string(), notes) : pdb_frame(text, notes);
}

double distance_across(const Box& box, const Point& a, const Point& b) {
  // Structures that have no cell give one of 1 Å, or zeros, and in a tiny one every atom is near a copy of every other.
  const auto is_edge = [](double length) { return length > 10; };
  const auto is_angle = [](double degrees) { return degrees > 0 && degrees < 180; };
  if (!std::all_of(box.begin(), box.begin() + 3, is_edge) || !std::all_of(box.begin() + 3, box.end(), is_angle))
    return distance(a, b);
  const gemmi::UnitCell cell(box[0], box[1], box[2], box[3], box[4], box[5]);
  return std::sqrt(cell.distance_sq(gemmi::Position(a[0], a[1], a[2]), gemmi::Position(b[0], b[1], b[2])));
}

bool is_known_amino_acid(const std::string& residue) { return gemmi::find_tabulated_residue(residue).is_amino_acid(); }
