#include "stop_signals.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <exception>
#include <mutex>

namespace pairgrad {
namespace {

std::atomic<int> held_signal = 0;
std::mutex mutex;
int holders = 0;
struct sigaction usual_interrupt;
struct sigaction usual_terminate;

}  // namespace

StopSignals::StopSignals() {
  const std::lock_guard lock(mutex);
  if (holders++ > 0) return;
  struct sigaction hold {};
  hold.sa_handler = [](int signal) { held_signal = signal; };
  hold.sa_flags = SA_RESTART;
  sigaction(SIGINT, &hold, &usual_interrupt);
  sigaction(SIGTERM, &hold, &usual_terminate);
}

StopSignals::~StopSignals() {
  const std::lock_guard lock(mutex);
  if (--holders > 0) return;
  sigaction(SIGINT, &usual_interrupt, nullptr);
  sigaction(SIGTERM, &usual_terminate, nullptr);
  // After an error, such as a failed save, its message matters more than the signal.
  if (const int signal = held_signal.exchange(0); signal != 0 && std::uncaught_exceptions() == 0) {
    std::fflush(nullptr);
    std::raise(signal);
  }
}

bool StopSignals::arrived() { return held_signal != 0; }

}  // namespace pairgrad
