#include "task.hpp"

#include <cmath>

namespace {

pg::Tensor offsets_of(const pg::Tensor& positions) {
  return pg::clamp(pg::unsqueeze(positions, 1) - positions, -most_offset, most_offset) + most_offset;
}

// The mean distance, over the pairs not in contact, for each value of a key.
class MeansByKey {
 public:
  explicit MeansByKey(pg::Index keys) : totals_(keys), counts_(keys) {}

  void add(const pg::Tensor& keys, const std::vector<float>& distances) {
    for (std::size_t pair = 0; const pg::Index key : keys.to_vector<pg::Index>()) {
      const double apart = distances[pair++];
      if (apart < contact_distance) continue;
      totals_[key] += std::min(apart, last_bin_centre);
      counts_[key] += 1;
    }
  }
  pg::Tensor means() const {
    return pg::cast(pg::tensor(totals_) / pg::maximum(pg::tensor(counts_), 1), pg::DType::float32);
  }

 private:
  std::vector<double> totals_;
  std::vector<double> counts_;
};

// A map that is not of a whole chain's contacts would give a confident and wrong prediction.
void require_chain_contacts(const pg::Tensor& contacts) {
  const pg::Index n = contacts.shape()[0];
  const pg::Tensor apart = pg::abs(pg::unsqueeze(pg::arange(n), 1) - pg::arange(n));
  const auto share = [&](const pg::Tensor& pairs) { return (pg::sum(contacts && pairs) / pg::sum(pairs)).item(); };
  if (n < 3) return;
  pg::require(!(share(apart == 1) < 0.5 && share(apart > 5) > 0.5),
              "the contact map is inverted: 1 must mean a contact");
  const pg::Tensor is_empty = pg::sum(contacts && apart > 0, 1) == 0;
  const double empty_rows = pg::sum(is_empty).item();
  const bool is_padded = empty_rows > 0 && empty_rows < static_cast<double>(n) && share(apart == 1) > 0;
  pg::require(!is_padded,
              "{} row(s) of the contact map are empty, starting with row {}; remove padding and missing residues",
              empty_rows, pg::argmax(is_empty).item());
  pg::require(
      share(apart == 1) > 0.5 && (n < 10 || share(apart == 2) > 0.1) && (n < 40 || share(apart >= 3 && apart <= 5) > 0),
      "the contact map lacks the pairs that are near in the sequence, as contact predictors leave them out; it "
      "needs every pair within {} Å",
      contact_distance);
  const pg::Tensor neighbours = pg::sum(contacts && apart > 0, 1);
  pg::require(pg::mean(neighbours).item() <= 15 && pg::max(neighbours).item() <= 35,
              "the contact map has more contacts than fit within {} Å of a residue; threshold at that distance, and "
              "remove padding",
              contact_distance);
  pg::require(n < 20 || share(apart == 5) < 1,
              "the contact map has every pair that is 5 apart in the sequence; it needs just the pairs within {} Å",
              contact_distance);
}

}  // namespace

Example example_of(const Chain& chain, std::size_t first, std::size_t count) {
  const auto points = std::span(chain.points).subspan(first, std::min(count, chain.points.size() - first));
  const pg::Index n = std::ssize(points);
  std::vector<float> values;
  values.reserve(n * n);
  for (const Point& a : points) {
    for (const Point& b : points) values.push_back(static_cast<float>(distance(a, b)));
  }
  const pg::Tensor distances = pg::tensor(values, pg::Shape{n, n});
  const auto start = static_cast<pg::Index>(first);
  return {distances < contact_distance, offsets_of(pg::slice(pg::tensor(chain.positions), 0, start, start + n)),
          distances};
}

Example example_of(const pg::Tensor& contact_map) {
  const pg::Shape& shape = contact_map.shape();
  pg::require(shape.rank() == 2 && shape[0] == shape[1] && shape[0] > 0, "a contact map must be N x N, but this is {}",
              shape);
  pg::require(pg::sum(contact_map != 0 && contact_map != 1).item() == 0,
              "a contact map holds only 0 and 1; threshold distances at {} Å, or probabilities at 0.5",
              contact_distance);
  pg::require(pg::sum(contact_map != pg::transpose(contact_map)).item() == 0, "a contact map must be symmetric");
  require_chain_contacts(contact_map != 0);
  const pg::Tensor offsets = offsets_of(pg::arange(shape[0]));
  return {contact_map || offsets == most_offset, offsets, {}};  // Whatever the diagonal says, a residue touches itself.
}

pg::Tensor bins_of(const pg::Tensor& distances) {
  return pg::cast(pg::clamp(distances - (first_bin_centre - 0.5), 0, bins - 1), pg::DType::int64);
}

double error_of(const pg::Tensor& predicted, const Example& example) {
  const pg::Tensor errors = pg::abs(predicted - pg::minimum(example.distances, last_bin_centre));
  return (pg::sum(pg::where(example.contacts, 0, errors)) / pg::sum(!example.contacts)).item();
}

void Baselines::fit(const std::vector<Chain>& chains) {
  MeansByKey offsets(by_offset.size());
  MeansByKey hops(by_hops.size());
  for (const Chain& chain : chains) {
    const Example example = example_of(chain);
    const std::vector<float> distances = example.distances.to_vector<float>();
    offsets.add(example.offsets, distances);
    hops.add(hops_of(example.contacts), distances);
  }
  by_offset = offsets.means();
  by_hops = hops.means();
}

pg::Tensor hops_of(const pg::Tensor& contacts) {
  const pg::Index n = contacts.shape()[0];
  std::vector<std::vector<pg::Index>> neighbours(n);
  for (pg::Index pair = 0; const bool touches : contacts.to_vector<bool>()) {
    if (touches) neighbours[pair / n].push_back(pair % n);
    ++pair;
  }
  std::vector<pg::Index> hops(n * n, Baselines::most_hops);
  for (pg::Index start = 0; start < n; ++start) {
    const std::span row = std::span(hops).subspan(start * n, n);
    row[start] = 0;
    std::vector<pg::Index> reached{start};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const pg::Index from = reached[next];
      for (const pg::Index to : neighbours[from]) {
        if (row[to] <= row[from] + 1) continue;
        row[to] = row[from] + 1;
        reached.push_back(to);
      }
    }
  }
  return pg::tensor(hops, contacts.shape());
}
