#pragma once

#include <functional>

#include "pairgrad/framework/kernels/shape.hpp"

namespace pairgrad {

/// How many threads share the work, the caller included. The default is `available_cores()`.
int threads();
/// Sets that number, from 1 to 1024, for the whole process.
void set_threads(int count);

namespace kernels {

/// Runs task(0) ... task(count - 1) on threads that claim them as they come free, and rethrows a task's
/// exception. Called from within a task, it runs inline.
void parallel_for(Index count, const std::function<void(Index)>& task);

/// Runs task(first, end) over [0, count) in pieces of `piece`.
template <class Task>
void parallel_pieces(Index count, Index piece, const Task& task) {
  if (count > piece) {
    parallel_for(divide_up(count, piece), [&](Index i) { task(i * piece, std::min(count, (i + 1) * piece)); });
  } else if (count > 0) {
    task(Index{0}, count);
  }
}

/// The threads that a `parallel_for` started here would have: 1 within a task.
int free_threads();

/// How many rows of `row_size` elements make a task worth handing to another thread.
constexpr Index rows_per_task(Index row_size) { return std::max<Index>(1, 32768 / std::max<Index>(1, row_size)); }

}  // namespace kernels
}  // namespace pairgrad
