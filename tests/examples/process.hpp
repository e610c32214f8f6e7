#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/support.hpp"

struct Outcome {
  int status;  ///< The exit code, or 128 plus the number of the signal that ended it
  std::string out;
  std::string err;
};

/// A child process, with an empty environment and its output captured.
class Process {
 public:
  explicit Process(std::vector<std::string> words) {
    std::vector<char*> arguments(words.size() + 1);
    std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, (logs_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, (logs_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
    REQUIRE(posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), &arguments.back()) == 0);
    posix_spawn_file_actions_destroy(&actions);
  }

  void send(int signal) const { kill(id_, signal); }

  Outcome finish() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_text(logs_ / "out"),
            read_text(logs_ / "err")};
  }

 private:
  TemporaryFolder logs_;
  pid_t id_ = 0;
};

inline void wait_for(const fs::path& file) {
  for (int tries = 0; !fs::exists(file) && tries < 60'000; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}
