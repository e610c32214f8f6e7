#pragma once

#include <nlohmann/json.hpp>

#include "../base/shape.hpp"

namespace pairgrad::io {

/// A JSON list of sizes. The library's own conversion would truncate fractions without a word.
inline Shape sizes_from_json(const nlohmann::json& list) {
  require(
      list.is_array() && std::all_of(list.begin(), list.end(), [](auto& size) { return size.is_number_unsigned(); }),
      "its header has a size or an offset that is not a whole number from 0 up");
  const auto sizes = list.get<std::vector<Index>>();
  return {sizes.begin(), sizes.end()};
}

}  // namespace pairgrad::io
