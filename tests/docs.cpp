#include <regex>
#include <sstream>

#include "tests/support.hpp"

namespace {

std::string without_indentation(const std::string& text) {
  return std::regex_replace('\n' + text, std::regex("\n +"), "\n");
}

}  // namespace

TEST_CASE("all C++ in the manual is taken from the examples, which are built and run") {
  const fs::path root = test_data().parent_path().parent_path();
  std::string examples;
  for (const fs::directory_entry& entry : fs::directory_iterator(root / "examples")) {
    if (entry.path().extension() == ".cpp") examples += without_indentation(read_text(entry.path()));
  }
  std::vector<fs::path> pages{fs::directory_iterator(root / "docs"), {}};
  pages.push_back(root / "README.md");
  int blocks = 0;
  for (const fs::path& page : pages) {
    if (page.extension() != ".md") continue;
    std::istringstream lines(read_text(page));
    for (std::string line; std::getline(lines, line);) {
      if (line != "```cpp") continue;
      std::string block;
      while (std::getline(lines, line) && line != "```") block += line + '\n';
      CHECK_MESSAGE(mentions(examples, without_indentation(block)), page.string(), ":\n", block);
      ++blocks;
    }
  }
  CHECK(blocks > 0);
}
