// What a residue and a chain are. Only the atoms decide, since programs disagree on TER and on entities.
#include "structure.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "atoms.hpp"

namespace {

// Between the CAs of successive residues.
constexpr double usual_step = 3.8;
constexpr double longest_bonded_step = 4.3;
// Between two bonded atoms.
constexpr double longest_bond = 2;
// An atom that comes again within this distance is another conformer, not the next residue's.
constexpr double shortest_step = 2.5;
// Renumbering hides the length of a gap, but few are wider than this. A name makes one chain likelier.
constexpr double widest_gap = 30;
constexpr std::int64_t longest_gap_to_a_lone_end = 50;

struct Residue {
  const Atom* first;
  std::map<std::string, const Atom*> atoms{};  // Of N, CA, C and CB
  bool has_others = false;
  std::string other_name{};  // Of another residue in the same place

  bool has(const char* name) const { return atoms.count(name) > 0; }
  const Point& point() const { return atoms.at(has("CB") ? "CB" : "CA")->point; }
  const Point& anchor() const { return atoms.at(has("CA") ? "CA" : "CB")->point; }
  // Above 9999, PDB files count on from A000 in base 36.
  std::int64_t number() const {
    const std::string& text = first->number;
    if (text.size() < 4 || text[0] < 'A') return std::strtoll(text.c_str(), nullptr, 10);
    return std::strtoll(text.substr(0, 4).c_str(), nullptr, 36) - std::strtoll("A000", nullptr, 36) + 10'000;
  }
  bool has_backbone() const { return has("N") && has("CA") && has("C"); }
  std::string title() const {
    return first->number + " (" + first->residue + (first->chain.empty() ? "" : ", chain " + first->chain) + ')';
  }

  // Under any name it may have a backbone, or be a bare CB, or a bare CA that is not calcium. A cap has neither.
  bool is_amino_acid() const {
    if (first->follows.has_value() || is_known_amino_acid(first->residue)) return has("CA") || has("CB");
    const bool is_calcium = first->residue.rfind("CA", 0) == 0 || first->element == "CA" || first->element == "Ca";
    const bool is_bare = atoms.size() == 1 && !has_others;
    return has_backbone() || (has("CA") && has("CB")) || (is_bare && (has("CB") || (has("CA") && !is_calcium)));
  }
};

using Run = std::vector<Residue>;

Run residues_of(const std::vector<Atom>& atoms) {
  Run residues;
  std::map<std::string, std::size_t> latest;
  for (const Atom& atom : atoms) {
    const auto [entry, is_new] =
        latest.try_emplace(atom.chain_prefix + atom.chain + ' ' + atom.segment + ' ' + atom.number);
    bool starts_one = is_new || atom.follows.has_value();
    if (!starts_one) {
      Residue& earlier = residues[entry->second];
      const auto twin = earlier.atoms.find(atom.name);
      const bool is_again = twin != earlier.atoms.end();
      const bool is_renamed = atom.residue != earlier.first->residue;
      if (is_again
              ? atom.conformer != twin->second->conformer || distance(atom.point, twin->second->point) < shortest_step
              : is_renamed && (!atom.conformer.empty() || atom.residue == earlier.other_name)) {
        if (is_renamed) earlier.other_name = atom.residue;
        continue;
      }
      starts_one = is_again || is_renamed;
    }
    if (starts_one) {
      entry->second = residues.size();
      residues.push_back({&atom});
    }
    Residue& residue = residues[entry->second];
    if (atom.name == "N" || atom.name == "CA" || atom.name == "C" || atom.name == "CB") {
      residue.atoms[atom.name] = &atom;
    } else {
      residue.has_others = true;
    }
  }
  residues.erase(
      std::remove_if(residues.begin(), residues.end(), [](const Residue& each) { return !each.is_amino_acid(); }),
      residues.end());
  for (const Residue& residue : residues) {
    if (!std::isfinite(distance(residue.point(), residue.anchor()))) {
      throw std::runtime_error("residue " + residue.title() + " has a coordinate that is not a number");
    }
  }
  return residues;
}

// As 11 follows 10, or the insertion 10A does.
bool is_numbered_next(const Residue& a, const Residue& b) {
  return b.number() - a.number() == 1 || (b.number() == a.number() && b.first->number != a.first->number);
}

// Numbering may jump or repeat where the chain is whole, so the distance decides.
bool are_bonded(const Residue& a, const Residue& b) {
  if (b.first->follows) return *b.first->follows;
  if (!a.has("CA") || !b.has("CA")) return is_numbered_next(a, b);
  return distance(a.anchor(), b.anchor()) <= longest_bonded_step;
}

// A simulation puts an atom that leaves its box back in at the opposite face, so a bond may seem to span the box.
// Such a frame is not mended here, since nothing would tell on which side the chain goes on after a gap.
void require_uncut(const Run& residues, const Box& box) {
  const auto is_cut = [&](const Point& a, const Point& b, double longest) {
    return distance(a, b) > longest && distance_across(box, a, b) <= longest;
  };
  const auto is_cut_between = [&](const Residue& a, const Residue& b) {
    if (a.first->chain != b.first->chain || !is_numbered_next(a, b)) return false;
    // In a crystal, two ends may touch across the cell without a peptide bond.
    return is_cut(a.anchor(), b.anchor(), longest_bonded_step) &&
           (!a.has("C") || !b.has("N") ||
            distance_across(box, a.atoms.at("C")->point, b.atoms.at("N")->point) <= longest_bond);
  };
  for (auto each = residues.begin(); each != residues.end(); ++each) {
    if (is_cut(each->anchor(), each->point(), longest_bond) ||
        (each != residues.begin() && is_cut_between(each[-1], *each))) {
      throw std::runtime_error("the periodic box cuts the chain at residue " + each->title() +
                               "; make its molecules whole first, as gmx trjconv -pbc mol does");
    }
  }
}

// Whether the residues that the numbering skips could bridge the gap.
bool is_within_reach(const Residue& a, const Residue& b) {
  return distance(a.anchor(), b.anchor()) <= usual_step * static_cast<double>(b.number() - a.number()) + 2;
}

// The runs of bonded residues, by the name of their chain, in the order of the file.
std::vector<std::pair<std::string, std::vector<Run>>> runs_by_name(const Run& residues) {
  std::vector<Run> runs;
  for (const Residue& residue : residues) {
    const Residue* last = runs.empty() ? nullptr : &runs.back().back();
    if (!last || last->first->chain != residue.first->chain || !are_bonded(*last, residue)) runs.emplace_back();
    runs.back().push_back(residue);
  }
  std::vector<std::pair<std::string, std::vector<Run>>> named;
  std::map<std::string, std::size_t> places;
  for (const Run& run : runs) {
    const Atom& first = *run[0].first;
    const bool is_long = std::all_of(
        run.begin(), run.end(), [&](const Residue& each) { return each.first->chain_prefix == first.chain_prefix; });
    const std::string name = (is_long ? first.chain_prefix : "") + first.chain;
    if (places.try_emplace(name, named.size()).second) named.emplace_back(name, std::vector<Run>{});
    named[places[name]].second.push_back(run);
  }
  return named;
}

// A residue that is bonded to none may lie between gaps, or beyond one, or be a ligand.
bool is_part_of_chain(const Residue& lone, const Residue* before, const Residue* next, const Residue* after) {
  if (!is_known_amino_acid(lone.first->residue) && lone.first->is_hetero) return false;
  if (before && after && before->number() < lone.number() && lone.number() < after->number()) return true;
  const auto is_near = [](const Residue* a, const Residue* b) {
    return a && b && b->number() - a->number() <= longest_gap_to_a_lone_end && is_within_reach(*a, *b);
  };
  return !lone.first->is_hetero && (is_near(before, &lone) || is_near(&lone, next) || is_near(&lone, after));
}

bool starts_another_chain(const Run& chain, const Run& run, bool is_named) {
  const auto is_hetero = [](const Residue& residue) { return residue.first->is_hetero; };
  const auto is_repeated = [&](const Residue& residue) {
    return std::any_of(chain.begin(), chain.end(),
                       [&](const Residue& each) { return each.first->number == residue.first->number; });
  };
  if (are_bonded(chain.back(), run[0])) return false;
  const bool is_ligand =
      run.size() > 1 && std::all_of(run.begin(), run.end(), is_hetero) && !is_within_reach(chain.back(), run[0]);
  return chain.back().first->segment != run[0].first->segment || is_ligand || is_repeated(run[0]) ||
         is_repeated(run.back()) ||
         (!is_within_reach(chain.back(), run[0]) &&
          distance(chain.back().anchor(), run[0].anchor()) > (is_named ? widest_gap : widest_gap / 2));
}

Chain chain_of(const Run& residues, const std::string& file, const std::string& name) {
  Chain chain{file, name.empty() ? residues[0].first->segment : name, {}, {}};
  if (residues.size() > most_residues) {
    throw std::runtime_error("chain " + chain.name + " has " + std::to_string(residues.size()) +
                             " residues, past the limit of " + std::to_string(most_residues));
  }
  const Residue* previous = nullptr;
  for (const Residue& residue : residues) {
    const bool follows = !previous || are_bonded(*previous, residue);
    const std::int64_t step = follows ? 1 : std::max<std::int64_t>(2, residue.number() - previous->number());
    chain.points.push_back(residue.point());
    chain.residues.push_back({residue.first->residue, residue.first->number, residue.has("CB") ? "CB" : "CA"});
    chain.positions.push_back(previous ? chain.positions.back() + step : 0);
    previous = &residue;
  }
  return chain;
}

}  // namespace

double distance(const Point& a, const Point& b) {
  return std::sqrt((a[0] - b[0]) * (a[0] - b[0]) + (a[1] - b[1]) * (a[1] - b[1]) + (a[2] - b[2]) * (a[2] - b[2]));
}

std::vector<Chain> read_structure(const std::filesystem::path& path, Notes& notes) {
  const auto [atoms, box] = read_frame(path, notes);
  if (atoms.empty()) throw std::runtime_error("it has no atoms: it is not a PDB or mmCIF structure");
  const Run all = residues_of(atoms);
  if (atoms[0].follows.has_value()) return {chain_of(all, path.filename().string(), atoms[0].chain)};
  require_uncut(all, box);
  std::vector<Chain> chains;
  std::vector<std::string> left_out;
  for (const auto& [name, runs] : runs_by_name(all)) {
    std::vector<Run> joined;
    auto next_peptide = runs.begin();
    for (auto run = runs.begin(); run != runs.end(); ++run) {
      next_peptide =
          std::find_if(std::max(next_peptide, run + 1), runs.end(), [](const Run& each) { return each.size() > 1; });
      if (run->size() == 1 && !is_part_of_chain(run->front(), joined.empty() ? nullptr : &joined.back().back(),
                                                run + 1 == runs.end() ? nullptr : &run[1].front(),
                                                next_peptide == runs.end() ? nullptr : &next_peptide->front())) {
        left_out.push_back(run->front().title());
        continue;
      }
      if (joined.empty() || starts_another_chain(joined.back(), *run, !name.empty())) {
        if (const Residue* last = joined.empty() ? nullptr : &joined.back().back();
            last && is_numbered_next(*last, run->front()) && last->first->segment == run->front().first->segment) {
          notes.push_back("took the break after residue " + last->title() +
                          " for the end of a chain, though the numbering runs on");
        }
        joined.emplace_back();
      } else if (const Residue& last = joined.back().back();
                 !are_bonded(last, run->front()) && !is_within_reach(last, run->front())) {
        notes.push_back("took the break after residue " + last.title() +
                        " for a gap, though the numbering leaves no room for one");
      }
      joined.back().insert(joined.back().end(), run->begin(), run->end());
      if (joined.back().size() > most_residues) break;
    }
    for (const Run& residues : joined) chains.push_back(chain_of(residues, path.filename().string(), name));
  }
  if (!left_out.empty()) {
    notes.push_back("left out " + std::to_string(left_out.size()) +
                    " amino acid(s) that no chain holds, starting with " + left_out[0]);
  }
  return chains;
}
