#pragma once

#include <functional>
#include <map>

#include "../base/shape.hpp"

namespace pairgrad {

/// How many threads share the work, the caller included. The default is `available_cores()`.
int threads();
/// Sets that number, from 1 to 1024, for the whole process.
void set_threads(int count);

/// While it lives, work that this thread would share out runs on it alone, and is timed by its number of tasks. That
/// shows how well a plan would use more cores than the machine has.
class Rehearsal {
 public:
  Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  mutable std::map<Index, double> seconds_by_tasks;

 private:
  const Rehearsal* outer_;
};

namespace kernels {

/// Calls `work` with its number on each of up to `threads()` threads of the host program, and waits for them.
using Team = void (*)(const std::function<void(int)>& work);
/// Has all later work run there, where threads of our own would compete with the host's, which spin when idle.
void work_on(Team team);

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

/// The same, but fewer if `rows` would otherwise not make two tasks for each thread.
inline Index rows_per_task(Index rows, Index row_size) {
  const Index most = rows_per_task(row_size);
  return rows <= most || free_threads() == 1 ? most : std::clamp(rows / (2 * free_threads()), divide_up(most, 8), most);
}

}  // namespace kernels
}  // namespace pairgrad
