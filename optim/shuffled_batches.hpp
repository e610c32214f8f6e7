#pragma once

#include <cstdint>
#include <vector>

#include "../framework/base/shape.hpp"

namespace pairgrad {

struct ShuffleOptions {
  Index batch_size = 1;
  bool drop_last = false;  ///< Leave out an epoch's last batch if it would be smaller than the others.
  std::uint64_t seed = 0;
};

/// The batches of PyTorch's DataLoader with shuffle=True: each epoch visits every example once, in a new order. A batch
/// depends only on its number and the options, so there is no state to save, and a run can resume anywhere.
class ShuffledBatches {
 public:
  explicit ShuffledBatches(Index examples, const ShuffleOptions& options = {});

  /// The examples in a batch. `batch` counts on through the epochs, as the one that a loss function is given does.
  std::vector<Index> operator[](Index batch) const;
  Index per_epoch() const;

 private:
  Index examples_;
  ShuffleOptions options_;
};

}  // namespace pairgrad
