#pragma once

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

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
};

}  // namespace netfold
