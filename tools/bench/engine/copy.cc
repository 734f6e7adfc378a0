#include "bench/engine/copy.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tfmt::bench {
namespace {

using CopyFunction = void (*)(std::byte* to, const std::byte* from, int64_t bytes);

void LibraryCopy(std::byte* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

#ifdef __x86_64__
// Both pointers are aligned to a cache line.
[[gnu::target("avx")]] void StreamingCopy(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t at = 0;
  for (; at + 32 <= bytes; at += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_load_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
  std::memcpy(to + at, from + at, bytes - at);
  _mm_sfence();
}
#endif

Contender Split(CopyFunction copy, const Storage& block, int64_t bytes, int threads) {
  constexpr int64_t kPage = 4096;
  std::byte* from = block.data;
  std::byte* to = block.data + RoundUp(bytes, kPage);
  if (threads == 1) return [=] { copy(to, from, bytes); };
  return [=] {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int part = 0; part < threads; ++part) {
      const auto start = [&](int n) { return std::min(RoundUp(bytes * n / threads, 64), bytes); };
      copy(to + start(part), from + start(part), start(part + 1) - start(part));
    }
  };
}

}  // namespace

std::vector<Contender> Copies(const Storage& block, int64_t bytes, int threads) {
  std::vector<Contender> copies = {Split(LibraryCopy, block, bytes, threads)};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) copies.push_back(Split(StreamingCopy, block, bytes, threads));
#endif
  return copies;
}

}  // namespace tfmt::bench
