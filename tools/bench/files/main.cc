// One measurement of loading or saving, in a process of its own. files.py drives it.
//
//   tfmt_file_bench load FILE PACKED tfmt|unchecked|onednn
//   tfmt_file_bench save FILE OUT
//   tfmt_file_bench open FILE

#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "absl/strings/str_format.h"
#include "cli/json.h"
#include "interop/onednn/support.h"
#include "io/system/system.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

using cli::Json;

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int64_t PrivateBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:") status >> kilobytes;
  }
  return kilobytes << 10;
}

// Reads every cache line, as a kernel's first run would.
uint64_t ReadOnce(const void* data, size_t size) {
  uint64_t sum = 0;
  for (size_t at = 0; at < size; at += 64) sum += static_cast<const uint8_t*>(data)[at];
  return sum;
}

using Wishes = std::vector<std::pair<std::string, std::optional<dnnl::memory::desc>>>;

// A runtime has these from its primitives. Only tensors that were packed have one.
absl::StatusOr<Wishes> ReadWishes(const std::string& packed_path) {
  TFMT_ASSIGN_OR_RETURN(const Archive packed, Archive::Open(packed_path));
  Wishes wishes;
  for (const std::string& name : packed.names()) {
    const Layout layout = packed.Describe(name)->layout;
    auto& wish = wishes.emplace_back(name, std::nullopt).second;
    if (layout.SameStructure(*Layout::Create(layout.dtype(), layout.shape()))) continue;
    TFMT_ASSIGN_OR_RETURN(wish, onednn::ToDesc(layout));
  }
  return wishes;
}

absl::StatusOr<Json::Members> Load(const std::string& path, const std::string& packed_path,
                                   std::string_view way) {
  TFMT_ASSIGN_OR_RETURN(const Wishes wishes, ReadWishes(packed_path));
  const dnnl::engine& engine = onednn::CpuEngine();
  const int64_t memory_before = PrivateBytes();
  const double start = Now();
  const Checksums checksums = way == "tfmt" ? Checksums::kOnFirstAccess : Checksums::kNever;
  TFMT_ASSIGN_OR_RETURN(const Archive file,
                        Archive::Open(path, {.checksums = checksums, .align = false}));
  std::vector<dnnl::memory> kept;
  uint64_t sum = 0;
  for (const auto& [name, wish] : wishes) {
    if (!wish) {
      TFMT_ASSIGN_OR_RETURN(const Tensor tensor, file.Get(name));
      sum += ReadOnce(tensor.data(), tensor.layout().size_bytes());
      continue;
    }
    if (way == "onednn") {
      TFMT_ASSIGN_OR_RETURN(const Tensor tensor, file.Get(name));
      TFMT_ASSIGN_OR_RETURN(const onednn::Memory plain, onednn::ToMemory(tensor, engine));
      onednn::RunReorder(plain.memory, kept.emplace_back(*wish, engine));
    } else {
      TFMT_ASSIGN_OR_RETURN(const onednn::Memory mapped,
                            onednn::GetWeights(file, name, *wish, engine, Copying::kNever));
      kept.push_back(mapped.memory);
    }
    sum += ReadOnce(kept.back().get_data_handle(), wish->get_size());
  }
  return Json::Members{
      {"seconds", Now() - start}, {"private_bytes", PrivateBytes() - memory_before}, {"sum", sum}};
}

absl::StatusOr<Json::Members> TimeSave(const std::string& path, const std::string& out) {
  TFMT_ASSIGN_OR_RETURN(const Archive file, Archive::Open(path, {.map = false}));
  NamedTensors tensors;
  for (const std::string& name : file.names()) {
    TFMT_ASSIGN_OR_RETURN(Tensor tensor, file.Get(name));
    tensors.emplace_back(name, std::move(tensor));
  }
  double first_sync = 0;
  FaultInjector() = [&](std::string_view call) {
    if (call == "sync" && first_sync == 0) first_sync = Now();
    return 0;
  };
  const double start = Now();
  TFMT_RETURN_IF_ERROR(Save(out, tensors));
  return Json::Members{{"seconds", first_sync - start}, {"sync_seconds", Now() - first_sync}};
}

absl::StatusOr<Json::Members> Measure(const std::vector<std::string>& words) {
  if (words.size() == 4 && words[0] == "load") return Load(words[1], words[2], words[3]);
  if (words.size() == 3 && words[0] == "save") return TimeSave(words[1], words[2]);
  if (words.size() != 2 || words[0] != "open")
    return Invalid("run it through tools/bench/files.py");
  const double start = Now();
  TFMT_ASSIGN_OR_RETURN(const Archive file, Archive::Open(words[1]));
  return Json::Members{{"seconds", Now() - start}, {"private_bytes", PrivateBytes()}};
}

}  // namespace
}  // namespace tfmt

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main(int argc, char** argv) {
  const auto result = tfmt::onednn::Catching([&] {
    return tfmt::Measure({argv + 1, argv + argc});
  });
  if (!result.ok()) {
    absl::FPrintF(stderr, "tfmt_file_bench: %s\n", result.status().message());
    return 1;
  }
  std::puts(tfmt::Json::Object(*result).text().c_str());
  return 0;
}
