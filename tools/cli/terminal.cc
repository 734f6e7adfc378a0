#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace tfmt::cli {
namespace {

bool ShowsProgress() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

void EraseProgress() {
  if (ShowsProgress()) std::fputs("\r\x1b[K", stderr);
}

size_t CharacterCount(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

void PrintLine(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
}

void PrintJson(const Json::Members& members) { PrintLine(Json::Object(members).text()); }

void PrintNote(std::string_view line) {
  std::fflush(stdout);
  EraseProgress();
  std::fputs(Cat("tfmt: ", Printable(line), "\n").c_str(), stderr);
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  // One very long name should not push all the other rows apart.
  constexpr size_t kWidestColumn = 72;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(CharacterCount(row[i]), kWidestColumn));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i];
      line.append(widths[i] + 2 - std::min(widths[i], CharacterCount(row[i])), ' ');
    }
    PrintLine(line.erase(line.find_last_not_of(' ') + 1));
  }
}

Progress::Progress(std::string label, int64_t total_bytes)
    : label_(std::move(label)), total_(std::max<int64_t>(total_bytes, 1)) {
  Advance(0);
}

Progress::~Progress() { EraseProgress(); }

void Progress::Advance(int64_t bytes) {
  done_ = std::min(done_ + bytes, total_);
  const auto now = std::chrono::steady_clock::now();
  if (!ShowsProgress() || now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(50);
  constexpr size_t kWidth = 30;
  const double share = static_cast<double>(done_) / static_cast<double>(total_);
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '-');
  absl::FPrintF(stderr, "\r%s [%s] %3.0f%% of %s", label_, bar, share * 100, SizeText(total_));
}

}  // namespace tfmt::cli
