// The layout that docs/design.md describes.
#include <regex>

#include "tests/support.hpp"

TEST_CASE("the library's includes are relative to the file, and lead only to the layers below") {
  const fs::path root = test_data().parent_path().parent_path();
  const std::vector<std::string> layers{"framework/base/",
                                        "framework/runtime/",
                                        "framework/kernels/",
                                        "framework/autodiff/",
                                        "framework/nn/",
                                        "framework/ops",
                                        "framework/transforms/",
                                        "framework/io/",
                                        "modules/",
                                        "optim/",
                                        "framework/planner/",
                                        "framework/"};
  const auto layer_of = [&](const fs::path& file) {
    const std::string path = fs::relative(file, root).string();
    return std::find_if(layers.begin(), layers.end(), [&](auto& layer) { return path.starts_with(layer); }) -
           layers.begin();
  };
  const std::regex include(R"(#include (?:"|<(?=pairgrad/))([^">]*))");
  int count = 0;
  for (const char* folder : {"framework", "modules", "optim"}) {
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(root / folder)) {
      const std::string text = file.is_regular_file() ? read_text(file) : "";
      for (std::sregex_iterator match(text.begin(), text.end(), include), end; match != end; ++match, ++count) {
        const fs::path included = file.path().parent_path() / match->str(1);
        CHECK_MESSAGE((fs::exists(included) && layer_of(included) <= layer_of(file)), file.path().string(), ": ",
                      match->str(1));
      }
      if (folder == std::string("modules") && !mentions(file.path().string(), "/modules/import/")) {
        CHECK_MESSAGE(!(mentions(text, "detail::") || mentions(text, "kernels::")), file.path().string());
      }
    }
  }
  CHECK(count > 300);
}
