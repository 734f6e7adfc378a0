#include "cpu/fields/bit_mover.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "base/arithmetic.h"

namespace tfmt {
namespace {

// A link whose target bit is counted from the start of a chunk.
struct ChunkBit {
  int source;
  int source_byte;
  int source_bit;
  int byte;
  int bit;
};

// `bits` are sorted by source byte, so each term's 16 bytes start as late as they can. The bits at
// the places in `tested`, a mask of a byte, get terms that test.
std::vector<BitTerm> TermsOf(const std::vector<ChunkBit>& bits, unsigned tested,
                             const std::vector<int64_t>& record_bytes) {
  std::vector<BitTerm> terms;
  for (const ChunkBit& bit : bits) {
    const bool tests = (tested >> bit.bit & 1) != 0;
    const int shift = tests ? 0 : bit.source_bit - bit.bit;
    auto term = std::find_if(terms.begin(), terms.end(), [&](const BitTerm& t) {
      const int place = bit.source_byte - t.offset;
      return t.source == bit.source && t.tests == tests && t.shift == shift &&
             place < kChunkBytes &&
             (t.mask[bit.byte] == 0 || (!tests && t.shuffle[bit.byte] == place));
    });
    if (term == terms.end()) {
      const int last = static_cast<int>(record_bytes[bit.source]) - kChunkBytes;
      term = terms.insert(term, {.tests = tests,
                                 .shift = shift,
                                 .source = bit.source,
                                 .offset = std::min(bit.source_byte, last)});
    }
    term->shuffle[bit.byte] = static_cast<uint8_t>(bit.source_byte - term->offset);
    term->mask[bit.byte] |= 1 << bit.bit;
    term->tested[bit.byte] = 1 << bit.source_bit;
  }
  return terms;
}

std::vector<BitTerm> FewestTerms(std::vector<ChunkBit> bits,
                                 const std::vector<int64_t>& record_bytes) {
  std::stable_sort(bits.begin(), bits.end(), [](const ChunkBit& a, const ChunkBit& b) {
    return a.source_byte < b.source_byte;
  });
  unsigned origins[8] = {};  // For each place in a byte, the places that its bits come from.
  for (const ChunkBit& bit : bits) origins[bit.bit] |= 1U << bit.source_bit;
  unsigned scattered = 0;
  for (int place = 0; place < 8; ++place)
    scattered |= unsigned{std::popcount(origins[place]) > 2} << place;
  std::vector<BitTerm> shifting = TermsOf(bits, 0, record_bytes);
  if (scattered == 0) return shifting;
  std::vector<BitTerm> testing = TermsOf(bits, scattered, record_bytes);
  return testing.size() < shifting.size() ? testing : shifting;
}

}  // namespace

BitMover::BitMover(std::vector<int64_t> source_bytes, std::vector<int64_t> target_bytes,
                   const std::vector<BitRoute>& links)
    : source_bytes_(std::move(source_bytes)), target_bytes_(std::move(target_bytes)) {
  for (const auto* sizes : {&source_bytes_, &target_bytes_}) {
    for (const int64_t bytes : *sizes) fused_ = std::max(fused_, CeilDiv(kChunkBytes, bytes));
  }
  std::vector<int64_t> fused_bytes = source_bytes_;
  for (int64_t& bytes : fused_bytes) bytes *= fused_;
  std::vector<std::vector<const BitRoute*>> link_to;
  for (const int64_t bytes : target_bytes_) link_to.emplace_back(8 * bytes);
  for (const BitRoute& link : links) link_to[link.to.array][link.to.bit] = &link;
  for (int target = 0; target < std::ssize(target_bytes_); ++target) {
    const int64_t own = target_bytes_[target];
    for (int64_t start = 0; start < own * fused_; start += kChunkBytes) {
      // A last chunk overlaps the one before it.
      BitChunk chunk = {.target = target,
                        .offset = static_cast<int>(std::min(start, own * fused_ - kChunkBytes))};
      std::vector<ChunkBit> bits;
      for (int i = 0; i < 8 * kChunkBytes; ++i) {
        const int64_t byte = chunk.offset + i / 8;
        const BitRoute* link = link_to[target][byte % own * 8 + i % 8];
        if (link == nullptr) continue;
        const auto [source, bit] = link->from;
        bits.push_back({source, static_cast<int>(byte / own * source_bytes_[source] + bit / 8),
                        static_cast<int>(bit % 8), i / 8, i % 8});
        chunk.flip[i / 8] |= int{link->inverted} << i % 8;
      }
      const std::vector<BitTerm> terms = FewestTerms(std::move(bits), fused_bytes);
      chunk.terms = static_cast<int>(terms.size());
      chunks_.push_back(chunk);
      terms_.insert(terms_.end(), terms.begin(), terms.end());
    }
  }
}

void BitMover::RunFused(absl::Span<uint8_t* const> sources, absl::Span<uint8_t* const> targets,
                        int64_t first, int64_t count, Prefetcher& prefetcher) const {
  const auto records = [&](absl::Span<uint8_t* const> arrays, const std::vector<int64_t>& bytes) {
    absl::InlinedVector<Records, 48> all(arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i)
      all[i] = {arrays[i] + first * bytes[i], fused_ * bytes[i]};
    return all;
  };
  MoveBitsKernel()(chunks_, terms_.data(), records(sources, source_bytes_).data(),
                   records(targets, target_bytes_).data(), count, prefetcher);
}

void BitMover::Run(absl::Span<uint8_t* const> sources, absl::Span<uint8_t* const> targets,
                   int64_t count, Prefetcher& prefetcher) const {
  if (count >= fused_) {
    RunFused(sources, targets, 0, count / fused_, prefetcher);
    if (count % fused_ != 0) RunFused(sources, targets, count - fused_, 1, prefetcher);
    return;
  }
  // Too few records go through copies that are long enough.
  int64_t total = 0;
  for (const auto* sizes : {&source_bytes_, &target_bytes_}) {
    for (const int64_t bytes : *sizes) total += fused_ * bytes;
  }
  absl::InlinedVector<uint8_t, 2048> memory(total);
  absl::InlinedVector<uint8_t*, 48> copies;
  uint8_t* next = memory.data();
  for (const auto* sizes : {&source_bytes_, &target_bytes_}) {
    for (const int64_t bytes : *sizes) copies.push_back(std::exchange(next, next + fused_ * bytes));
  }
  for (size_t i = 0; i < sources.size(); ++i)
    std::memcpy(copies[i], sources[i], count * source_bytes_[i]);
  const auto all = absl::MakeConstSpan(copies);
  RunFused(all.first(sources.size()), all.last(targets.size()), 0, 1, prefetcher);
  for (size_t i = 0; i < targets.size(); ++i) {
    std::memcpy(targets[i], copies[sources.size() + i], count * target_bytes_[i]);
  }
}

}  // namespace tfmt
