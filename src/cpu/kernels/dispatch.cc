#include "cpu/kernels/dispatch.h"

#include <hwy/highway.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "tfmt/runtime.h"

namespace tfmt {
namespace {

struct SimdInfo {
  std::string_view name;
  int64_t highway_target;
};

// Indexed by Simd.
constexpr auto kSimdInfo = std::to_array<SimdInfo>({{"avx512", HWY_AVX3},
                                                    {"avx2", HWY_AVX2},
                                                    {"sse4", HWY_SSE4},
                                                    {"neon", HWY_NEON},
                                                    {"portable", HWY_STATIC_TARGET}});

bool IsAvailable(const SimdInfo& info) {
  static const int64_t available = (hwy::SupportedTargets() & HWY_TARGETS) | HWY_STATIC_TARGET;
  return (available & info.highway_target) != 0;
}

const SimdInfo* FindSimd(std::string_view name) {
  const std::string key = LowerCase(Trim(name));
  return std::find_if(kSimdInfo.begin(), kSimdInfo.end(),
                      [&](const SimdInfo& info) { return info.name == key; });
}

Simd InitialSimd() {
  const char* cap = std::getenv("TFMT_SIMD");
  const SimdInfo* best = cap == nullptr || *cap == 0 ? kSimdInfo.begin() : FindSimd(cap);
  if (best == kSimdInfo.end()) {
    std::fprintf(stderr, "tfmt: ignoring TFMT_SIMD=%s; use avx512, avx2, sse4, neon or portable\n",
                 Quoted(cap).c_str());
    best = kSimdInfo.begin();
  }
  return static_cast<Simd>(std::find_if(best, kSimdInfo.end(), IsAvailable) - kSimdInfo.begin());
}

std::atomic<Simd>& ChosenSimd() {
  static std::atomic<Simd> chosen = InitialSimd();
  return chosen;
}

}  // namespace

Simd CurrentSimd() { return ChosenSimd().load(std::memory_order_relaxed); }

std::vector<std::string> SimdTargets() {
  std::vector<std::string> names;
  for (const SimdInfo& info : kSimdInfo) {
    if (IsAvailable(info)) names.emplace_back(info.name);
  }
  return names;
}

std::string SimdTarget() { return std::string(kSimdInfo[static_cast<int>(CurrentSimd())].name); }

absl::Status SetSimdTarget(std::string_view target) {
  const SimdInfo* info = FindSimd(target);
  if (info == kSimdInfo.end() || !IsAvailable(*info)) {
    return Invalid("the SIMD target ", Quoted(target), " is not available; this CPU has ",
                   absl::StrJoin(SimdTargets(), ", "));
  }
  ChosenSimd() = static_cast<Simd>(info - kSimdInfo.begin());
  return absl::OkStatus();
}

}  // namespace tfmt
