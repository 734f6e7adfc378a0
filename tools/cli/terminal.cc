#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"

namespace tfmt::cli {
namespace {

int output_error = 0;  // The errno of the first write to stdout that failed.
std::optional<std::vector<std::string>> held_lines;

void NoteOutput(bool written) {
  if (!written && output_error == 0) output_error = errno;
}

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

void PrintPart(std::string_view text) {
  NoteOutput(std::fwrite(text.data(), 1, text.size(), stdout) == text.size());
}

// Prints UTF-8 text as a JSON string, escaping a few whole characters at a time.
void PrintLongJsonString(std::string_view text) {
  PrintPart("\"");
  while (!text.empty()) {
    size_t size = std::min<size_t>(text.size(), 64 << 10);
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    const std::string quoted = JsonString(text.substr(0, size));
    PrintPart(std::string_view(quoted).substr(1, quoted.size() - 2));
    text.remove_prefix(size);
  }
  PrintPart("\"");
}

}  // namespace

void PrintLine(std::string_view line) {
  if (held_lines) return held_lines->push_back(std::string(line));
  PrintPart(line);
  PrintPart("\n");
}

void HoldOutput() { held_lines.emplace(); }

void FlushOutput() {
  if (const auto lines = std::exchange(held_lines, std::nullopt)) {
    for (const std::string& line : *lines) PrintLine(line);
  }
  NoteOutput(std::fflush(stdout) == 0);
  CheckOutput();
}

void CheckOutput() {
  NoteOutput(write(STDOUT_FILENO, "", 0) == 0);
  if (output_error == 0 || output_error == EPIPE) return;
  throw Failure(Failure::kBadData,
                Cat("cannot write to standard output: ", std::strerror(output_error)));
}

void PrintJson(const Json::Members& members) { PrintLine(Json::Object(members).text()); }

void PrintJsonWithMetadata(const TypedMetadata& metadata, const Json::Members& members) {
  std::map<std::string_view, const MetadataValue*> sorted;
  for (const auto& [key, value] : metadata.pairs) sorted[key] = &value;
  PrintPart(R"({"metadata":{)");
  const char* comma = "";
  for (const auto& [key, value] : sorted) {
    PrintPart(Cat(std::exchange(comma, ","), JsonString(key), ":"));
    PrintLongJsonString(value->ToString());
  }
  PrintLine("}," + Json::Object(members).text().substr(1));
}

void PrintNote(std::string_view line) {
  NoteOutput(std::fflush(stdout) == 0);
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

absl::Status ProgressBar::operator()(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  if (progress.done_bytes >= progress.total_bytes) {
    EraseProgress();
  } else if (ShowsProgress() && now >= next_draw_) {
    next_draw_ = now + std::chrono::milliseconds(100);
    constexpr size_t kWidth = 24;
    const auto done = static_cast<double>(progress.done_bytes);
    const double share = done / static_cast<double>(progress.total_bytes);
    std::string bar(static_cast<size_t>(share * kWidth), '#');
    bar.resize(kWidth, '-');
    absl::FPrintF(stderr, "\r%s [%s] %3.0f%% of %s", label_, bar, share * 100,
                  SizeText(progress.total_bytes));
    if (share > 0) {
      const double seconds = std::chrono::duration<double>(now - start_).count();
      const int64_t left = std::llround(seconds / share - seconds);
      absl::FPrintF(stderr, ", %s/s, %d:%02d left", SizeText(std::llround(done / seconds)),
                    left / 60, left % 60);
    }
    std::fputs("\x1b[K", stderr);
  }
  return absl::OkStatus();
}

}  // namespace tfmt::cli
