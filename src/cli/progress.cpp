#include "cli/progress.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "cli/terminal.hpp"
#include "report/text.hpp"

namespace fp4lab::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kQuietStart(300);
constexpr std::chrono::milliseconds kBetweenDrawings(100);
constexpr int kBarWidth = 24;
constexpr const char* kEraseLine = "\r\x1b[K";

bool can_redraw() {
  const char* term = std::getenv("TERM");
  return is_terminal(stderr) && (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace

Progress::Progress(double total_work, int threads)
    : total_work_(std::max(total_work, 1.0)),
      threads_(threads),
      enabled_(can_redraw()),
      next_drawing_(Clock::now() + kQuietStart) {}

Progress::~Progress() {
  if (visible_) std::fputs(kEraseLine, stderr);
}

Options Progress::step(std::string_view label, std::int64_t work) {
  if (!enabled_) return {threads_};
  const double before = work_started_;
  const auto size = static_cast<double>(work);
  work_started_ += size;
  label_ = label;
  draw(before);
  return {threads_, [this, before, size](double share) { draw(before + share * size); }};
}

void Progress::draw(double work_done) {
  if (Clock::now() < next_drawing_) return;
  next_drawing_ = Clock::now() + kBetweenDrawings;
  const double share = std::clamp(work_done / total_work_, 0.0, 1.0);
  const std::string filled(static_cast<std::size_t>(share * kBarWidth), '#');
  const std::string bar = fmt::format("[{:<{}}] {:3.0f}% ", filled, kBarWidth, 100 * share);
  // The last cell stays free: a line that wraps cannot be erased.
  const int room = page_of(stderr).width - report::display_width(bar) - 1;
  const std::string line = kEraseLine + bar + report::elide(report::printable(label_), room);
  std::fputs(line.c_str(), stderr);
  visible_ = true;
}

}  // namespace fp4lab::cli
