#include "rearrange.hpp"

#include "shapes.hpp"

namespace pairgrad {
namespace {

constexpr std::string_view ellipsis = "...";

// One axis of a tensor, as the names that make it up. A bare ellipsis stands for any number of axes.
struct Group {
  std::vector<std::string_view> names{};
  bool is_bracketed = false;

  bool is_ellipsis() const { return !is_bracketed && !names.empty() && names[0] == ellipsis; }
};

class Rearrangement {
 public:
  Rearrangement(std::string_view pattern, const Shape& shape, const std::map<std::string_view, Count>& sizes)
      : pattern_(pattern), shape_(shape), sizes_(sizes) {
    const std::size_t arrow = pattern.find("->");
    check(arrow != std::string_view::npos, "the pattern needs an arrow, ->");
    split_axes(parse(pattern.substr(0, arrow)));
    merge_axes(parse(pattern.substr(arrow + 2)));
    for (const auto& [name, size] : sizes)
      check(name != ellipsis && places_.contains(name), "a size is given for {}, which is not an axis", name);
  }

  Shape split;  // With an axis for each name on the left
  Axes order;   // Of those axes on the right
  Shape merged;

 private:
  template <class... Args>
  void check(bool holds, fmt::format_string<const Args&...> why, const Args&... args) const {
    if (!holds) fail("rearrange(\"{}\") of {}: {}", pattern_, shape_, fmt::format(why, args...));
  }

  std::vector<Group> parse(std::string_view side) const {
    std::vector<Group> groups;
    bool is_open = false;
    for (std::size_t i = 0, end = 0; (i = side.find_first_not_of(' ', end)) != std::string_view::npos;) {
      const bool is_bracket = side[i] == '(' || side[i] == ')';
      end = is_bracket ? i + 1 : std::min(side.find_first_of("() ", i), side.size());
      const std::string_view word = side.substr(i, end - i);
      if (!is_open) groups.push_back({.is_bracketed = is_bracket});
      if (is_bracket) {
        check(is_open == (word == ")"), "brackets must come in pairs, and not nest");
        is_open = !is_open;
      } else if (word != "1") {
        const auto is_letter = [](char c) {
          return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
        };
        const auto is_in_name = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
        check(word == ellipsis || (is_letter(word[0]) && std::all_of(word.begin(), word.end(), is_in_name)),
              "\"{}\" is not a name, 1 or ...", word);
        groups.back().names.push_back(word);
      }
    }
    check(!is_open, "brackets must come in pairs, and not nest");
    return groups;
  }

  void split_axes(const std::vector<Group>& groups) {
    const bool has_ellipsis = std::any_of(groups.begin(), groups.end(), std::mem_fn(&Group::is_ellipsis));
    const Index named = std::ssize(groups) - (has_ellipsis ? 1 : 0);
    check(has_ellipsis ? named <= shape_.rank() : named == shape_.rank(), "the left side has {} axes", named);
    for (int axis = 0; const Group& group : groups) {
      for (int place = split.rank(); const std::string_view name : group.names) {
        check(name != ellipsis || !group.is_bracketed, "on the left, ... cannot be in brackets");
        const int count = name == ellipsis ? shape_.rank() - static_cast<int>(named) : 1;
        check(places_.try_emplace(name, place++, count).second, "{} comes twice on the left", name);
      }
      if (!group.is_ellipsis()) split_axis(group, shape_[axis++]);
      for (Index i = named; group.is_ellipsis() && i < shape_.rank(); ++i) split.push_back(shape_[axis++]);
    }
  }

  void split_axis(const Group& group, Index size) {
    Index known = 1;
    std::optional<int> unknown;
    for (const std::string_view name : group.names) {
      const auto given = sizes_.find(name);
      check(given != sizes_.end() || !unknown, "give the size of {}, or of the others in its brackets", name);
      check(split.rank() < Shape::max_rank, "a tensor has at most {} axes", Shape::max_rank);
      if (given == sizes_.end()) unknown = split.rank();
      split.push_back(given == sizes_.end() ? 1 : Index{given->second});
      check(split[-1] >= 0 && !__builtin_mul_overflow(known, split[-1], &known), "{} cannot be {}", name, split[-1]);
    }
    check(unknown ? known > 0 && size % known == 0 : size == known, "an axis of size {} is not {}{}", size,
          unknown ? "a multiple of " : "", known);
    if (unknown) split[*unknown] = size / known;
  }

  void merge_axes(const std::vector<Group>& groups) {
    auto unused = places_;
    for (const Group& group : groups) {
      Shape parts;
      for (const std::string_view name : group.names) {
        check(unused.erase(name) == 1, "{} must come once on each side", name);
        const auto [first, count] = places_.at(name);
        for (int axis = first; axis < first + count; ++axis) {
          order.push_back(axis);
          parts.push_back(split[axis]);
        }
      }
      merged = merged + (group.is_ellipsis() ? parts : Shape{parts.elements()});
    }
    for (const auto& [name, place] : unused) check(false, "{} is missing on the right", name);
  }

  std::string_view pattern_;
  const Shape& shape_;
  const std::map<std::string_view, Count>& sizes_;
  std::map<std::string_view, std::pair<int, int>> places_;  // Each name's first axis in `split`, and how many it has
};

}  // namespace

Tensor rearrange(const Input& x, std::string_view pattern, const std::map<std::string_view, Count>& sizes) {
  const Rearrangement steps(pattern, x.shape(), sizes);
  const bool keeps_order = std::is_sorted(steps.order.begin(), steps.order.end());
  return reshape(keeps_order ? Tensor(x) : permute(reshape(x, steps.split), steps.order), steps.merged);
}

}  // namespace pairgrad
