#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

namespace netfold {

/// A progress bar on standard error. It shows nothing unless that is a terminal.
class Progress {
 public:
  Progress(const std::string& title, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void set(int64_t done, const std::string& note = "");

  /// For front ends: `check` is called from `set` some times a second, on any thread that shows
  /// progress, and may throw to stop the work.
  static void set_interrupt_check(void (*check)());

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace netfold
