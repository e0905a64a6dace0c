#include <netfold/compression/progress.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <indicators/progress_bar.hpp>
#include <iostream>

namespace netfold {

namespace option = indicators::option;

namespace {

std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

struct Progress::Bar {
  Bar(const std::string& title, int64_t total)
      : bar(option::PrefixText(title + " "), option::BarWidth(30), option::MaxProgress(total),
            option::ShowPercentage(true), option::Stream(std::cerr)),
        total(total) {}

  indicators::ProgressBar bar;
  int64_t total;
};

Progress::Progress(const std::string& title, int64_t total)
    : bar_(isatty(STDERR_FILENO) != 0 ? std::make_unique<Bar>(title, total) : nullptr) {}

Progress::~Progress() {
  if (bar_ && !bar_->bar.is_completed()) {
    bar_->bar.mark_as_completed();
  }
}

void Progress::set(int64_t done, const std::string& note) {
  constexpr std::chrono::milliseconds kInterval(50);
  const auto now = std::chrono::steady_clock::now();
  if (now - shown_ < kInterval && (!bar_ || done < bar_->total)) {
    return;
  }
  shown_ = now;
  if (const auto check = interrupt_check.load()) {
    check();
  }
  if (bar_ && !bar_->bar.is_completed()) {
    bar_->bar.set_option(option::PostfixText(note));
    bar_->bar.set_progress(done);
  }
}

void Progress::set_interrupt_check(void (*check)()) { interrupt_check = check; }

}  // namespace netfold
