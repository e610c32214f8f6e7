#include "structure.hpp"

#include <zlib.h>

#include <cmath>
#include <cstring>
#include <gemmi/cif.hpp>
#include <gemmi/mmcif.hpp>
#include <gemmi/mmread.hpp>
#include <gemmi/pdb.hpp>
#include <gemmi/polyheur.hpp>
#include <memory>
#include <stdexcept>

namespace {

// zlib passes plain files through. gemmi's own reader would take a truncated file for a shorter one.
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

gemmi::Structure parse(const std::string& text, const std::string& name) {
  if (text.size() > 8 &&
      gemmi::coor_format_from_content(text.data(), text.data() + text.size()) == gemmi::CoorFormat::Mmcif) {
    return gemmi::make_structure(gemmi::cif::read_memory(text.data(), text.size(), name.c_str()));
  }
  gemmi::PdbReadOptions options;
  options.max_line_length = 72;  // Old files have free text in the columns after that.
  return gemmi::read_pdb_from_memory(text.data(), text.size(), name, options);
}

// Numbering may jump or repeat where the chain is whole, so the distance decides whether there is a gap.
std::int64_t sequence_step(const gemmi::Residue& from, const gemmi::Residue& to) {
  constexpr double longest_bonded_step = 4.3;
  const std::int64_t numbered = std::int64_t{to.seqid.num.value} - from.seqid.num.value;
  const gemmi::Atom* start = from.find_atom("CA", '*');
  const gemmi::Atom* end = to.find_atom("CA", '*');
  if (!start || !end) return std::max<std::int64_t>(1, numbered);
  return start->pos.dist(end->pos) <= longest_bonded_step ? 1 : std::max<std::int64_t>(2, numbered);
}

Chain protein_of(const gemmi::Chain& source, const std::string& file) {
  Chain chain{file, source.name, {}, {}};
  const gemmi::ConstResidueSpan polymer = source.get_polymer();
  if (!gemmi::is_polypeptide(gemmi::check_polymer_type(polymer))) return chain;
  const gemmi::Residue* previous = nullptr;
  for (const gemmi::Residue& residue : polymer.first_conformer()) {
    const gemmi::Atom* atom = residue.find_atom("CB", '*');
    if (!atom) atom = residue.find_atom("CA", '*');
    if (!atom) continue;
    if (!std::isfinite(atom->pos.length_sq()))
      throw std::runtime_error("residue " + residue.str() + " has no coordinates");
    chain.points.push_back({atom->pos.x, atom->pos.y, atom->pos.z});
    chain.positions.push_back(previous ? chain.positions.back() + sequence_step(*previous, residue) : 0);
    previous = &residue;
  }
  if (chain.points.size() > most_residues) {
    throw std::runtime_error("chain " + chain.name + " has " + std::to_string(chain.points.size()) +
                             " residues, past the limit of " + std::to_string(most_residues));
  }
  return chain;
}

}  // namespace

std::vector<Chain> read_structure(const std::filesystem::path& path) {
  gemmi::Structure structure = parse(read_text(path), path.filename().string());
  if (structure.models.empty() || structure.models[0].chains.empty()) {
    throw std::runtime_error("it has no atoms: it is not a PDB or mmCIF structure");
  }
  structure.models.erase(structure.models.begin() + 1, structure.models.end());
  structure.merge_chain_parts();
  gemmi::setup_entities(structure);
  std::vector<Chain> chains;
  for (const gemmi::Chain& source : structure.models[0].chains) {
    if (Chain chain = protein_of(source, path.filename().string()); !chain.points.empty())
      chains.push_back(std::move(chain));
  }
  return chains;
}
