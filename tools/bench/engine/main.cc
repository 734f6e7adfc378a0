// tfmt_bench: times cases beside oneDNN and a copy.

#include <CLI/CLI.hpp>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "bench/engine/measure.h"
#include "cli/json.h"
#include "tfmt/onednn.h"
#include "tfmt/plugin.h"
#include "tfmt/runtime.h"

namespace tfmt::bench {
namespace {

using cli::Json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

void PrintJson(const Case& test, const Result& result, const Options& options) {
  Json::Members members = {
      {"name", test.name},
      {"family", test.family},
      {"tfmt_seconds", result.tfmt_seconds},
      {"copy_seconds", result.copy_seconds},
      {"onednn_seconds", OrNull(result.onednn_seconds)},
      {"onednn_impl", result.onednn_seconds ? Json(result.onednn_impl) : Json()},
      {"traffic_bytes", test.Traffic()},
      {"extra_bytes", OrNull(result.extra_bytes)},
      {"offset_bytes", options.offset},
      {"threads", options.threads}};
  if (result.tfmt_cold_seconds) {
    members.emplace_back("tfmt_cold_seconds", *result.tfmt_cold_seconds);
    members.emplace_back("onednn_cold_seconds", OrNull(result.onednn_cold_seconds));
  }
  std::puts(Json::Object(members).text().c_str());
}

void PrintRow(const Case& test, const Result& result) {
  const std::string rival =
      result.onednn_seconds ? absl::StrFormat("%.2f", *result.onednn_seconds / result.tfmt_seconds)
                            : "-";
  absl::PrintF("%10.2f %10.1f %8.2f %9s %9d  %s\n", static_cast<double>(test.Traffic()) / 1e6,
               result.tfmt_seconds * 1e6, result.copy_seconds / result.tfmt_seconds, rival,
               result.extra_bytes.value_or(0) / 1000, Printable(test.name));
}

int Fail(const std::string& context, const absl::Status& status) {
  absl::FPrintF(stderr, "tfmt_bench: %s%s\n", context, status.message());
  return 1;
}

int Main(int argc, char** argv) {
  CLI::App app("Times tfmt beside a copy of the same traffic, and beside oneDNN where it can.");
  std::string path;
  std::string filter;
  std::vector<std::string> plugins;
  Options options;
  bool json = false;
  bool plans = false;
  app.add_option("--cases", path, "A file with one case per line")->required();
  app.add_option("--threads", options.threads, "Threads for every contender (1)")
      ->check(CLI::Range(1, 1024));
  app.add_option("--rounds", options.rounds, "Batches to take the median of (9)")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--offset", options.offset,
                 "Start buffers this many bytes after a cache line (0); NumPy's have 16")
      ->check(CLI::Range(0, 63));
  app.add_option("--filter", filter, "Run only the cases whose names hold this text");
  app.add_flag("--quick", options.quick,
               "Leave out oneDNN and memory, and check only a sample of each output");
  app.add_option("--plugin", plugins, "Load formats from this library");
  app.add_flag("--plans", plans, "Print each plan under its row");
  app.add_flag("--json", json, "Print one JSON object per case");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  for (const std::string& plugin : plugins) {
    if (const absl::Status status = LoadPlugin(plugin); !status.ok()) return Fail("", status);
  }
  absl::StatusOr<std::vector<Case>> cases = ReadCases(path);
  if (!cases.ok()) return Fail("", cases.status());
  std::erase_if(*cases,
                [&](const Case& test) { return test.name.find(filter) == std::string::npos; });
  std::vector<std::optional<int64_t>> extra_bytes;
  for (const Case& test : *cases) {
    extra_bytes.push_back(options.quick ? std::nullopt : ExtraMemory(test, options));
  }
  absl::FPrintF(stderr, "tfmt on %s, %s\n", SimdTarget(), onednn::Platform());
  if (!json) std::puts("traffic MB    tfmt us  of copy  x oneDNN  extra kB");
  for (size_t i = 0; i < cases->size(); ++i) {
    const Case& test = (*cases)[i];
    absl::StatusOr<Result> result = Measure(test, options);
    if (!result.ok()) return Fail(Quoted(test.name) + ": ", result.status());
    result->extra_bytes = extra_bytes[i];
    json ? PrintJson(test, *result, options) : PrintRow(test, *result);
    if (plans) std::fputs(result->plan.c_str(), json ? stderr : stdout);
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace
}  // namespace tfmt::bench

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main(int argc, char** argv) { return tfmt::bench::Main(argc, argv); }
