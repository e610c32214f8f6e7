// pairgrad-distogram as its users run it.
#include <zlib.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <regex>

#include "examples/distogram/structure.hpp"
#include "tests/examples/process.hpp"

namespace {

using Words = std::vector<std::string>;

Process start(Words words) {
  words.insert(words.begin(), PAIRGRAD_DISTOGRAM);
  return Process(words);
}

Outcome run(const Words& words) { return start(words).finish(); }

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

fs::path structure(const std::string& name) { return test_data() / "structures" / name; }

std::vector<Chain> read_structure(const fs::path& path) {
  Notes notes;
  return ::read_structure(path, notes);
}

// A chain of CA atoms along a helix, whose radius varies with `variant`.
std::string helix(int residues, int variant = 0, char chain = 'A') {
  std::string text;
  for (int i = 0; i < residues; ++i) {
    const double radius = 2.3 + 0.1 * variant;
    text += fmt::format("ATOM  {:5}  CA  ALA {}{:4}    {:8.3f}{:8.3f}{:8.3f}  1.00  0.00           C\n", i + 1, chain,
                        (i + 1) % 10'000, radius * std::cos(4 * i / radius), radius * std::sin(4 * i / radius),
                        std::fmod(1.5 * i, 9000));
  }
  return text;
}

void write_gzip(const fs::path& path, const std::string& text) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzputs(file, text.c_str());
  gzclose(file);
}

// A folder of four structures, and the start of a command that trains on them.
struct Project : TemporaryFolder {
  Project() {
    fs::create_directory(*this / "data é");
    for (int i = 0; i < 4; ++i) pg::replace_file(*this / fmt::format("data é/{}.pdb", i), helix(16 + i, i));
  }
  Words train(const std::string& out, int steps = 40) const {
    return {"train",
            "--data",
            *this / "data é",
            "--out",
            *this / out,
            "--steps",
            std::to_string(steps),
            "--crop",
            "12",
            "--blocks",
            "1",
            "--channels",
            "8",
            "--checkpoint-every",
            "3",
            "--threads",
            "2"};
  }
  Outcome resume(const std::string& out) const { return run({"train", "--resume", "--out", *this / out}); }
  bool same_runs(const std::string& a, const std::string& b) const {
    const auto same = [&](const char* name) { return read_text(*this / a / name) == read_text(*this / b / name); };
    return same("weights.safetensors") && same("metrics.csv");
  }
};

void check_refused(const Outcome& outcome, std::string_view part) {
  CHECK((outcome.status == 1 || outcome.status == 2));
  CHECK_MENTIONS(outcome.err, part);
  CHECK(std::count(outcome.err.begin(), outcome.err.end(), '\n') == 1);
}

}  // namespace

TEST_SUITE_BEGIN("distogram");

TEST_CASE("alternate locations, insertion codes, MSE, calcium and gaps give the same points from PDB and mmCIF") {
  for (const char* name : {"awkward.pdb", "awkward.cif"}) {
    const std::vector<Chain> chains = read_structure(structure(name));
    REQUIRE(chains.size() == 2);
    CHECK(chains[0].points ==
          std::vector<Point>{{0, 1.5, 0}, {3.8, 0, 0}, {7.6, 1.5, 0}, {11.4, 1.5, 0}, {15.2, 1.5, 0}, {30, 1.5, 0}});
    CHECK(chains[0].positions == std::vector<std::int64_t>{0, 1, 2, 3, 4, 10});
    CHECK(chains[1].name == "B");
  }
}

TEST_CASE("inspect reads a structure the same however it was saved") {
  const TemporaryFolder folder;
  for (const std::string ending : {"pdb", "cif"}) {
    const std::string text = read_text(structure("awkward." + ending));
    const std::string upper = ending == "pdb" ? "ENT" : "CIF";
    pg::replace_file(folder / ("with crlf é." + upper), std::regex_replace(text, std::regex("\n"), "\r\n"));
    pg::replace_file(folder / ("cr." + ending), std::regex_replace(text, std::regex("\n"), "\r"));
    pg::replace_file(folder / ("bom." + ending), "\xEF\xBB\xBF" + text);
    write_gzip(folder / ("packed." + upper + ".GZ"), text);
    write_gzip(folder / ("=still\tpacked." + ending), text);
  }
  for (const char* unrelated : {"README.txt", "._bom.pdb"}) pg::replace_file(folder / unrelated, "junk");
  const Outcome outcome = run({"inspect", folder.path()});
  CHECK(outcome.status == 0);
  CHECK(outcome.out.starts_with("file\tchain\tresidues\tcontacts\tmean_distance\n'=still?packed.cif\tA"));
  const std::regex row("\tA\t6\t7\t12.591\n");
  CHECK(std::distance(std::sregex_iterator(outcome.out.begin(), outcome.out.end(), row), {}) == 10);
}

TEST_CASE("a structure that cannot be used is named with its cause, and counted") {
  const Project project;
  const fs::path data = project / "data é";
  write_gzip(data / "cut.pdb.gz", helix(300));
  fs::resize_file(data / "cut.pdb.gz", fs::file_size(data / "cut.pdb.gz") / 2);
  pg::replace_file(data / "junk.cif", "<html>Not found</html>\n");
  pg::replace_file(data / "water.pdb",
                   "HETATM    1  O   HOH A   1       0.000   0.000   0.000  1.00  0.00           O\n");
  pg::replace_file(data / "tiny.pdb", helix(3));
  const Outcome outcome = run(project.train("run", 2));
  CHECK(outcome.status == 0);
  for (const char* part :
       {"cut.pdb.gz: the gzip data is truncated", "junk.cif: it has no atoms", "water.pdb: it has no protein chain",
        "tiny.pdb: all its residues are in contact", "skipped 4 file(s)"}) {
    CHECK_MENTIONS(outcome.err, part);
  }
  check_refused(run({"eval", project / "run", data / "cut.pdb.gz"}), "truncated");
  CHECK(run({"inspect", data / "cut.pdb.gz"}).status == 1);
  write_gzip(data / "cut.pdb.gz", helix(2000));
  for (std::uintmax_t size = fs::file_size(data / "cut.pdb.gz") - 1; size > 10; size -= 1 + size / 200) {
    fs::resize_file(data / "cut.pdb.gz", size);
    CHECK_THROWS_WITH(read_structure(data / "cut.pdb.gz"), "the gzip data is truncated");
  }
  CHECK(run({"inspect", data / "water.pdb"}).out.ends_with("water.pdb\t\t0\t\t\n"));
}

TEST_CASE("training on generated chains beats both baselines, but not without the triangles") {
  const TemporaryFolder folder;
  const auto errors = [&](const Words& extra) {
    const Outcome outcome = run(Words{"train", "--out", folder.path(), "--overwrite", "--steps", "150", "--crop", "64",
                                      "--blocks", "1", "--channels", "16"} +
                                extra);
    CHECK_MENTIONS(outcome.out, "generated");
    CHECK_MENTIONS(outcome.err, "step 150/150  loss ");
    CHECK(!mentions(outcome.err, "\r"));
    std::smatch found;
    REQUIRE(std::regex_search(outcome.out, found, std::regex(R"(model +(\S+).*\n.*offset +(\S+).*\n.*hops +(\S+))")));
    return std::array{std::stod(found[1]), std::stod(found[2]), std::stod(found[3])};
  };
  const auto with = errors({});
  CHECK(with[0] < std::min(with[1], with[2]));
  CHECK(errors({"--no-triangles"})[0] > with[2]);
  CHECK(read_text(folder / "picture.png").starts_with("\x89PNG"));
}

TEST_CASE("eval and predict agree with each other, and a contact map gives what its structure gives") {
  const Project project;
  REQUIRE(run(project.train("run")).status == 0);
  const fs::path file = project / "data é/0.pdb";
  const std::vector<Point> points = read_structure(file).at(0).points;
  std::vector<Tensor> rows;
  rows.reserve(points.size());
  for (const Point& point : points) rows.push_back(pg::tensor({point[0], point[1], point[2]}));
  const Tensor distances = pg::sqrt(pg::sum(pg::square(pg::unsqueeze(pg::stack(rows), 1) - pg::stack(rows)), -1));

  REQUIRE(run({"predict", project / "run", file, "--out", project / "new/structure"}).status == 0);
  const Tensor predicted = pg::load_array(project / "new/structure.npy");
  CHECK(fs::exists(project / "new/structure.png"));
  const double error = (pg::sum(pg::abs(predicted - distances) * (distances >= 8)) / pg::sum(distances >= 8)).item();
  const nlohmann::json scores = nlohmann::json::parse(run({"eval", project / "run", file, "--json"}).out);
  CHECK(scores["mae"].get<double>() == doctest::Approx(error).epsilon(1e-3));
  CHECK(scores["chains"] == 1);
  CHECK(scores["mae_by_offset"].get<double>() < scores["mae_by_hops"].get<double>());

  const auto predict_map = [&](const Tensor& map, const std::string& out = "from map") {
    pg::save_array(project / "map.npy", map);
    return run({"predict", project / "run", project / "map.npy", "--out", project / out, "--overwrite"});
  };
  for (const Tensor& map : {distances < 8, 1.0 * (distances < 8 && distances > 0)}) {
    CHECK(predict_map(map).status == 0);
    CHECK(same_bits(pg::load_array(project / "from map.npy"), predicted));
  }
  for (const auto& arguments : {Words{"eval", project / "run", project / "map.npy"}, {"inspect", project / "map.npy"}})
    check_refused(run(arguments), "only predict takes a contact map");
  check_refused(predict_map(distances), "only 0 and 1");
  check_refused(predict_map(pg::triu(distances < 8)), "symmetric");
  check_refused(predict_map(pg::ones({2, 3})), "N x N");
  const Tensor apart = pg::abs(pg::unsqueeze(pg::arange(16), 1) - pg::arange(16));
  check_refused(predict_map(distances < 8 && apart >= 6), "near in the sequence");
  check_refused(predict_map(distances < 8 && apart >= 3), "near in the sequence");
  check_refused(predict_map(distances >= 8), "inverted");
  check_refused(predict_map(pg::pad(pg::pad(distances < 8, 0, 0, 3), 1, 0, 3)),
                "3 row(s) of the contact map are empty");
  pg::save_arrays(project / "map.npz", {{"contacts", distances < 8}, {"sequence", pg::arange(16)}});
  const Words from_npz{"predict", project / "run", project / "map.npz", "--out", project / "from npz"};
  CHECK(run(from_npz).status == 0);
  CHECK(same_bits(pg::load_array(project / "from npz.npy"), predicted));
  check_refused(run(from_npz), "from npz.npy is there already; give --overwrite");
  check_refused(predict_map(distances < 8, "map"), "overwrite the input");

  pg::replace_file(project / "three.pdb", helix(12, 0, 'A') + helix(13, 0, 'a') + helix(14, 0, '/'));
  CHECK(run({"predict", project / "run", project / "three.pdb", "--out", project / "each"}).status == 0);
  for (Index n = 12; const char* name : {"each_A.npy", "each_a-2.npy", "each__.npy"})
    CHECK(pg::load_array(project / name).shape()[0] == n++);
}

TEST_CASE("a bad option, or a size that cannot fit, gets one line that names it") {
  const Project project;
  const Words train{"train", "--data", project / "data é", "--out", project / "run"};
  for (const Words& bad : std::vector<Words>{{"--steps", "0"},
                                             {"--steps", "1.5"},
                                             {"--channels", "30"},
                                             {"--learning-rate", "-1"},
                                             {"--learning-rate", "nan"},
                                             {"--crop", "x"},
                                             {"--threads", "0"},
                                             {"--seed", "-1"},
                                             {"--checkpoint-every", "0"},
                                             {"--step", "3"}}) {
    check_refused(run(train + bad), bad[0]);
  }
  check_refused(run(train + Words{"--channels", "65536", "--blocks", "1000"}), "GiB of memory, but there are");
  fs::create_directory(project / "mine");
  pg::replace_file(project / "mine/picture.png", "mine");
  check_refused(run(project.train("mine")), "picture.png is there already");
  check_refused(run({"train", "--data", project / "absent", "--out", project / "run"}), "No such file");
  check_refused(run({"train", "--data", project / "data é", "--out", project / "mine/picture.png/run"}),
                "cannot make the folder");
  check_refused(project.resume("run"), "no checkpoint");
  check_refused(run({"eval", project / "run", project / "data é"}), "holds no weights");
  CHECK(!fs::exists(project / "run"));
  CHECK(run({"--version"}).out == fmt::format("pairgrad {}\n", pg::version));
}

TEST_CASE("Ctrl-C and SIGTERM save and exit, and no second process gets into a run") {
  const Project project;
  REQUIRE(run(project.train("unbroken", 400)).status == 0);
  check_refused(run(project.train("unbroken")), "already holds a run");
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string out = std::to_string(signal);
    const Process process = start(project.train(out, 400));
    wait_for(project / out / "metrics.csv");
    process.send(SIGSTOP);
    check_refused(run(project.train(out) + Words{"--overwrite"}), "another process");
    process.send(signal);
    process.send(SIGCONT);
    const Outcome outcome = process.finish();
    CHECK(outcome.status == 128 + signal);
    CHECK_MENTIONS(outcome.err, "resume to go on");
    check_refused(run({"train", "--resume", "--out", project / out, "--crop", "13"}), "--crop was \"12\"");
    CHECK(project.resume(out).status == 0);
    CHECK(project.same_runs(out, "unbroken"));
  }

  fs::rename(project / "data é", project / "moved");
  const Words moved{"train", "--resume", "--out", project / "unbroken", "--data", project / "moved"};
  CHECK(run(moved).status == 0);
  fs::remove(project / "moved/3.pdb");
  check_refused(run(moved), "training data was");
}

TEST_CASE("fifty runs killed at random moments each resume to the unbroken run's bits") {
  const Project project;
  const Process unbroken = start(project.train("unbroken", 60));
  wait_for(project / "unbroken/checkpoint.safetensors");
  const auto began = std::chrono::steady_clock::now();
  REQUIRE(unbroken.finish().status == 0);
  const auto duration = std::chrono::steady_clock::now() - began;

  pg::Rng rng(0);
  for (int kills = 0; kills < 50; fs::remove_all(project / "killed")) {
    const Process process = start(project.train("killed", 60));
    wait_for(project / "killed/checkpoint.safetensors");
    std::this_thread::sleep_for(duration * rng.uniform());
    process.send(SIGKILL);
    kills += process.finish().status == 128 + SIGKILL ? 1 : 0;
    REQUIRE(project.resume("killed").status == 0);
    CHECK(project.same_runs("killed", "unbroken"));
    CHECK(std::distance(fs::directory_iterator(project / "killed"), {}) == 5);
  }
}

TEST_CASE("chains are the same whichever program wrote them, with or without TER") {
  const TemporaryFolder folder;
  const std::vector<Point> plain = read_structure(structure("chains/plain.pdb")).at(0).points;
  for (const fs::directory_entry& entry : fs::directory_iterator(structure("chains"))) {
    const std::string name = entry.path().filename();
    INFO(name);
    pg::replace_file(folder / name, std::regex_replace(read_text(entry), std::regex("TER.*\n"), ""));
    for (const fs::path& file : {entry.path(), folder / name}) {
      if (name == "overflowed_coordinate.pdb") {
        CHECK_MENTIONS(run({"inspect", file}).err, "residue 10 (ALA, chain A)");
        continue;
      }
      const std::vector<Chain> chains = read_structure(file);
      const bool has_two = name == "one_name_twice.pdb" || name == "segments.pdb" || name == "unnamed_chains.pdb";
      REQUIRE(chains.size() == (has_two ? 2 : 1));
      for (const Chain& chain : chains) CHECK(chain.points.size() == (has_two ? 10 : 20));
      if (!has_two && name != "ter_at_a_gap.pdb") CHECK(chains[0].points == plain);
    }
  }
  CHECK_MENTIONS(run({"inspect", structure("chains/free_amino_acids.pdb")}).err, "left out 3 amino acid(s)");
  CHECK_MENTIONS(run({"inspect", structure("awkward.cif")}).err, "left out the models after the first");

  const std::string far_copy = helix(60).substr(helix(50).size());
  pg::replace_file(folder / "dimer.pdb", helix(10) + std::regex_replace(far_copy, std::regex("A  5(\\d)"), "A  1$1"));
  CHECK(read_structure(folder / "dimer.pdb").size() == 2);

  const std::string text = read_text(structure("chains/plain.pdb"));
  for (const char* name : {"HIE A$1", "HISDA$1"}) {
    pg::replace_file(folder / "renamed.pdb", std::regex_replace(text, std::regex("ALA A(   [135])"), name));
    const std::vector<Chain> chains = read_structure(folder / "renamed.pdb");
    CHECK((chains.size() == 1 && chains[0].name == "A" && chains[0].points == plain));
  }
}

TEST_CASE("PDBQT's charges, no-break spaces and indented lines change nothing") {
  const TemporaryFolder folder;
  const fs::path clean = structure("saved/charmm_histidine.pdb");
  pg::replace_file(folder / "indented.pdb", std::regex_replace(read_text(clean), std::regex("ATOM"), "  ATOM"));
  for (const fs::path& file :
       {structure("saved/charges.pdbqt"), structure("saved/nbsp_one_residue.pdb"), folder / "indented.pdb"}) {
    const std::vector<Chain> chains = read_structure(file);
    CHECK_MESSAGE((chains.size() == 1 && chains[0].points == read_structure(clean).at(0).points), file.string());
  }
}

TEST_CASE("a format or a line that would be misread is refused with its cause") {
  const TemporaryFolder folder;
  const auto inspect = [&](const std::string& text) {
    pg::replace_file(folder / "file", text);
    return run({"inspect", folder / "file"});
  };
  CHECK_MENTIONS(inspect(read_text(structure("saved/binary.bcif"))).err, "BinaryCIF");
  CHECK_MENTIONS(inspect("ROOT\n" + helix(1) + "ENDROOT\n" + helix(9).substr(helix(1).size())).err, "PDBQT");
  CHECK_MENTIONS(inspect(read_text(structure("saved/long_chain_name_A1.pdb"))).err, "columns of line 2 are shifted");
  const auto with_line_10 = [&](const char* from, const char* to) {
    const std::string rest = helix(20).substr(helix(9).size());
    return helix(9) + std::regex_replace(rest, std::regex(from), to, std::regex_constants::format_first_only);
  };
  for (const auto& [from, to] : {std::pair{"   10", "100000000"}, {" +CA +ALA A +10 +", "\tCA\tALA\tA\t10\t"}})
    CHECK_MENTIONS(inspect(with_line_10(from, to)).err, "columns of line 10 are shifted");
  CHECK_MENTIONS(inspect(with_line_10("  CA  ALA A  10   ", "\u2007 CA  ALA A  10 \u2007 ")).err,
                 "line 10 has a character that is not ASCII");
  const char* shifted_water = "HETATM100000  O   HOH W10000      10.000  10.000  10.000  1.00  0.00\n";
  CHECK(inspect(helix(20) + shifted_water).status == 0);
}

TEST_CASE("a chain that a periodic box has cut is refused, and a box that cuts nothing changes nothing") {
  const TemporaryFolder folder;
  const auto inspect = [&](const std::string& text) {
    pg::replace_file(folder / "file", text);
    return run({"inspect", folder / "file"});
  };
  const std::string frame = read_text(structure("saved/periodic_box.pdb"));
  CHECK_MENTIONS(inspect(frame).err, "periodic box cuts the chain at residue 11");
  CHECK_MENTIONS(inspect(frame.substr(frame.find("ATOM"))).err, "after residue 10 (VAL) for the end of a chain");

  // In GROMACS's dodecahedron the third edge is (20, 20, 28.284). Here it has moved one CB.
  const std::string dodecahedron = "CRYST1   40.000   40.000   40.000  60.00  60.00  90.00 P 1           1\n";
  const std::string whole = read_text(structure("saved/charmm_histidine.pdb"));
  const std::regex last_atom("20.459  23.268  47.700");
  CHECK_MENTIONS(inspect(dodecahedron + std::regex_replace(whole, last_atom, " 0.459   3.268  19.416")).err,
                 "periodic box cuts the chain at residue 20");

  std::string mmcif = "data_frame\n";
  for (const char* item :
       {"length_a 40", "length_b 40", "length_c 40", "angle_alpha 90", "angle_beta 90", "angle_gamma 90"})
    mmcif += fmt::format("_cell.{}\n", item);
  mmcif += "loop_\n";
  for (const char* tag : {"label_atom_id", "label_comp_id", "label_seq_id", "Cartn_x", "Cartn_y", "Cartn_z"})
    mmcif += fmt::format("_atom_site.{}\n", tag);
  CHECK_MENTIONS(inspect(mmcif + "CA ALA 1 38 0 0\nCA ALA 2 1.8 0 0\n").err, "periodic box");

  // The second has a gap that renumbering hides, and the cell of 1 Å that stands for none.
  CHECK(inspect(dodecahedron + whole).out == inspect(whole).out);
  const std::string gapped =
      helix(9) + std::regex_replace(helix(20).substr(helix(19).size()), std::regex("A  20"), "A  10");
  for (const char* cell : {"    1.000    1.000    1.000  90.00  90.00  90.00\n",
                           "   50.000   50.000   50.000   0.00   0.00  90.00\n", "\n"})
    CHECK(inspect(std::string("CRYST1") + cell + gapped).status == 0);
}

TEST_CASE("what predict writes reads back whole, with its names and gaps, however poor the model") {
  const Project project;
  REQUIRE(run(project.train("run", 1)).status == 0);
  std::vector<fs::path> files{structure("saved/charmm_histidine.pdb"), structure("saved/insertion_codes.pdb"),
                              project / "data é/0.pdb"};
  for (const char* name : {"all_numbered_1.pdb", "ter_at_a_gap.pdb"}) files.push_back(structure("chains") / name);
  for (const fs::path& file : files) {
    INFO(file.string());
    REQUIRE(run({"predict", project / "run", file, "--out", project / "out", "--overwrite"}).status == 0);
    const Chain given = read_structure(file).at(0);
    Notes notes;
    const std::vector<Chain> back = ::read_structure(project / "out.pdb", notes);
    CHECK((back.size() == 1 && back[0].positions == given.positions && notes.empty()));
    CHECK(back.at(0).residues.back().number == given.residues.back().number);
  }

  const std::string rebuilt = read_text(structure("chains/plain.pdb"));
  pg::replace_file(project / "rebuilt.pdb", trace_remark + ('\n' + rebuilt));
  CHECK(read_structure(project / "rebuilt.pdb").at(0).points.size() == 20);
}

TEST_CASE("a file of CBs alone keeps its renamed residues and its insertions") {
  const TemporaryFolder folder;
  for (const char* name : {"charmm_histidine.pdb", "insertion_codes.pdb"}) {
    const fs::path file = structure("saved") / name;
    pg::replace_file(folder / name, std::regex_replace(read_text(file), std::regex("ATOM.{9}(N|CA|C) .*\n"), ""));
    CHECK(read_structure(folder / name).at(0).positions == read_structure(file).at(0).positions);
  }
}

TEST_CASE("eval scores an unfinished run's newest weights, and says that it is unfinished") {
  const Project project;
  const Process first = start(project.train("run", 100'000));
  wait_for(project / "run/weights.safetensors");
  first.send(SIGINT);
  first.finish();
  const std::string older = read_text(project / "run/weights.safetensors");
  const Process second = start({"train", "--resume", "--out", project / "run"});
  for (int tries = 0; tries < 3000 && read_text(project / "run/weights.safetensors") == older; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  second.send(SIGKILL);
  second.finish();
  const Words eval{"eval", project / "run", project / "data é", "--json"};
  const Outcome newest = run(eval);
  CHECK_MENTIONS(newest.err, "is unfinished");
  pg::replace_file(project / "run/weights.safetensors", older);
  CHECK(run(eval).out == newest.out);
}

TEST_CASE("the trace has the structure's names, lies on it, and is a right-handed helix even from a contact map") {
  const Project project;
  Words train = project.train("run", 150);
  for (const char* option : {"--crop", "--checkpoint-every"})
    *(std::find(train.begin(), train.end(), option) + 1) = "1000";
  REQUIRE(run(train).status == 0);
  const fs::path file = project / "data é/0.pdb";
  const Outcome outcome = run({"predict", project / "run", file, "--out", project / "out"});
  const auto points_in = [&](const char* name) {
    std::istringstream lines(read_text(project / name));
    std::vector<double> values;
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("ATOM")) continue;
      for (const int column : {30, 38, 46}) values.push_back(std::stod(line.substr(column, 8)));
    }
    return pg::tensor(values, Shape{16, 3});
  };
  const Tensor trace = points_in("out.pdb");
  const Tensor target = points_in("data é/0.pdb");
  const double rmsd = pg::norm(trace - target).item() / 4;
  CHECK(rmsd < 1.5);
  CHECK_MENTIONS(outcome.out, fmt::format("RMSD {:.3f}", rmsd).substr(0, 8));
  CHECK(nlohmann::json::parse(run({"eval", project / "run", file, "--json"}).out)["rmsd"].get<double>() ==
        doctest::Approx(rmsd).epsilon(2e-3));
  CHECK_MENTIONS(read_text(project / "out.pdb"), '\n' + read_text(file).substr(0, 30));

  pg::save_array(project / "map.npy", pg::cdist(target, target) < 8);
  REQUIRE(run({"predict", project / "run", project / "map.npy", "--out", project / "bare"}).status == 0);
  const Tensor bonds = pg::slice(points_in("bare.pdb"), 0, 1) - pg::slice(points_in("bare.pdb"), 0, 0, -1);
  CHECK(pg::min(pg::det(pg::stack({pg::slice(bonds, 0, 0, -2), pg::slice(bonds, 0, 1, -1), pg::slice(bonds, 0, 2)}, 1)))
            .item() > 0);

  check_refused(run({"predict", project / "run", file, "--out", project / "data é/0", "--overwrite"}),
                "overwrite the input");
}

TEST_CASE("a file's name is drawn as text, whatever it holds") {
  const Project project;
  REQUIRE(run(project.train("run", 2)).status == 0);
  std::set<std::string> pictures;
  for (const char* name : {"a.pdb", "<b>a.pdb", "<i>a.pdb", "A.pdb", "é & \xff\n.pdb"}) {
    pg::replace_file(project / name, helix(9));
    const Outcome outcome = run({"predict", project / "run", project / name, "--out", project / "out", "--overwrite"});
    CHECK((outcome.status == 0 && outcome.err.empty()));
    pictures.insert(read_text(project / "out.png"));
  }
  CHECK(pictures.size() == 5);
}

TEST_CASE("a full standard output is an error, and a chain too long for the memory is cropped or skipped by name") {
  const Project project;
  const auto in_shell = [](const char* script, const Words& words) {
    return Process(Words{"/bin/sh", "-c", script, PAIRGRAD_DISTOGRAM} + words).finish();
  };
  check_refused(in_shell(R"("$0" "$@" >/dev/full)", {"inspect", project / "data é"}), "standard output");

  for (const char* name : {"data é/00.pdb", "data é/long.pdb"}) pg::replace_file(project / name, helix(5999));
  const char* limited = R"(ulimit -m 400000; "$0" "$@")";
  const Outcome trained = in_shell(limited, project.train("run", 2));
  CHECK(trained.status == 0);
  CHECK_MENTIONS(trained.err, "00.pdb chain A is cropped from 5999");
  CHECK_MENTIONS(trained.err, "long.pdb chain A is cropped from 5999");
  const Outcome scored = in_shell(limited, {"eval", project / "run", project / "data é", "--json"});
  CHECK_MENTIONS(scored.err, "skipped: long.pdb chain A, of 5999 residues, would need about");
  CHECK_MENTIONS(scored.out, R"("chains": 4, "skipped": 2)");
}

TEST_CASE("a run folder that 0.1.0 left unfinished is scored, and resumes to an unbroken run's weights") {
  const Project project;
  fs::copy(test_data() / "run-0.1.0", project / "old");
  const auto error_in = [&](const char* name) {
    return nlohmann::json::parse(run({"eval", project / name, project / "data é", "--json"}).out)["mae"].get<double>();
  };
  const double before = error_in("old");
  CHECK(run({"train", "--resume", "--out", project / "old", "--data", project / "data é"}).status == 0);
  Words unbroken = project.train("new");
  *(std::find(unbroken.begin(), unbroken.end(), "--channels") + 1) = "4";
  REQUIRE(run(unbroken).status == 0);
  CHECK(error_in("old") < before);
  CHECK(error_in("old") == doctest::Approx(error_in("new")).epsilon(1e-3));
}

TEST_CASE("a run resumes under another instruction set") {
  const Project project;
  const auto under = [](const std::string& set, const Words& words) {
    return Process(Words{"/usr/bin/env", "PAIRGRAD_INSTRUCTIONS=" + set, PAIRGRAD_DISTOGRAM} + words).finish();
  };
  check_refused(under("avx3", project.train("refused")), "must be baseline, avx2 or avx512");
  const Process first = start(project.train("run", 200));
  wait_for(project / "run/weights.safetensors");
  first.send(SIGINT);
  first.finish();
  CHECK(under("baseline", {"train", "--resume", "--out", project / "run"}).status == 0);
  const std::vector<pg::StepMetrics> history = pg::load_checkpoint(project / "run/checkpoint.safetensors").history;
  REQUIRE(history.size() == 200);
  CHECK(history.back().loss < history[0].loss / 2);
}

TEST_SUITE_END();
