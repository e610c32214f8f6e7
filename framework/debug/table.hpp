#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

namespace pairgrad {

using Table = std::vector<std::vector<std::string>>;

/// Lines with aligned columns. `alignment` has a '<' or a '>' for each column.
inline std::string format_table(const Table& table, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    if (!text.empty()) text += '\n';
    for (std::size_t i = 0; i < row.size(); ++i) {
      text +=
          alignment[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i]) : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

}  // namespace pairgrad
