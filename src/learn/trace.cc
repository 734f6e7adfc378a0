#include "learn/trace.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/status.h"

namespace tfmt::learning {
namespace {

constexpr int kTraceCalls = 64;
using BitSquare = std::array<uint64_t, kTraceCalls>;

// Swaps bit j of word i with bit i of word j.
void TransposeBits(BitSquare& words) {
  uint64_t mask = UINT32_MAX;
  for (int half = kTraceCalls / 2; half > 0; half /= 2, mask ^= mask << half) {
    for (int i = 0; i < kTraceCalls; i = (i + half + 1) & ~half) {
      const uint64_t differ = (words[i] >> half ^ words[i + half]) & mask;
      words[i] ^= differ << half;
      words[i + half] ^= differ;
    }
  }
}

// Each half of a signature is a permutation of the numbers of 32 bits.
struct HalfSignature {
  static uint32_t Fold(uint32_t x) { return x ^ x >> 16; }  // It undoes itself.

  uint32_t Of(uint32_t bit) const { return Fold(Fold(Fold((bit + 1) * factor) * factor) * factor); }
  uint32_t BitOf(uint32_t half) const {
    return Fold(Fold(Fold(half) * inverse) * inverse) * inverse - 1;
  }

  uint32_t factor;
  uint32_t inverse = InverseOfOdd(factor);
};
constexpr HalfSignature kLowHalf = {0x2C1B3C6D};
constexpr HalfSignature kHighHalf = {0x9E3779B1};

class Signatures {
 public:
  Signatures(const Encoding& encoding, const Trace& trace) : encoding_(encoding), trace_(trace) {
    for (const Field& field : encoding.fields) exponents_.push_back(ExponentBits::Of(field.dtype));
  }

  // Two bits of an exponent differ in each call, so that a float is always finite and normal. They
  // are other bits in each half of the calls, so each bit keeps one half of its own signature.
  uint64_t Of(int32_t bit) const {
    const int field = trace_.FieldOf(bit);
    uint32_t low = kLowHalf.Of(bit);
    uint32_t high = kHighHalf.Of(bit);
    if (const auto [first, count] = exponents_[field]; count > 0) {
      const int own = (bit - trace_.firsts[field]) % encoding_.fields[field].bits - first;
      if (own == count - 2) low = ~kLowHalf.Of(bit + 1);
      if (own == 1) high = ~kHighHalf.Of(bit - 1);
    }
    return uint64_t{high} << 32 | low;
  }

  // The input bit that has `signature`, or kComputed.
  int32_t BitOf(uint64_t signature) const {
    for (const uint32_t bit : {kLowHalf.BitOf(signature), kHighHalf.BitOf(signature >> 32)}) {
      if (bit < static_cast<uint32_t>(trace_.firsts.back()) && Of(bit) == signature) return bit;
    }
    return Trace::kComputed;
  }

 private:
  const Encoding& encoding_;
  const Trace& trace_;
  std::vector<ExponentBits> exponents_;
};

// For each call, all input bits in order, with a spare word at the end.
std::array<std::vector<uint64_t>, kTraceCalls> InputBits(const Signatures& signatures,
                                                         int32_t count) {
  std::array<std::vector<uint64_t>, kTraceCalls> inputs;
  for (auto& input : inputs) input.resize(count / 64 + 2);
  for (int32_t first = 0; first < count; first += 64) {
    BitSquare square = {};
    for (int i = 0; i < std::min(64, count - first); ++i) square[i] = signatures.Of(first + i);
    TransposeBits(square);
    for (int call = 0; call < kTraceCalls; ++call) inputs[call][first / 64] = square[call];
  }
  return inputs;
}

Sample SampleOfBits(const Source& source, const Trace& trace, const std::vector<uint64_t>& bits,
                    int call) {
  const Encoding& encoding = source.encoding;
  // The numbers of groups must stay in range, so they get no signatures, and count as computed.
  Sample sample = encoding.groups >= 0 ? source.Draw(trace.shape, Values::kTame, call)
                                       : Sample(encoding.fields.size());
  for (int field = 0; field < std::ssize(sample); ++field) {
    if (field == encoding.groups) continue;
    const int width = encoding.fields[field].bits;
    int64_t bit = trace.firsts[field];
    sample[field].resize((trace.firsts[field + 1] - bit) / width);
    for (uint32_t& number : sample[field]) {
      uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const uint8_t*>(bits.data()) + bit / 8, sizeof(word));
      number = word >> bit % 8 & LowBits(width);
      bit += width;
    }
  }
  return sample;
}

void SetOrigins(const Signatures& signatures, const std::vector<std::vector<uint8_t>>& outputs,
                Trace& trace) {
  const int64_t size = std::ssize(trace.packed.bytes);
  trace.origins.assign(8 * size, Trace::kConstant);
  trace.inverted.assign(8 * size, false);
  for (int64_t byte = 0; byte < size; byte += 8) {
    const int64_t count = std::min<int64_t>(8, size - byte);
    BitSquare square = {};
    for (int call = 0; call < kTraceCalls; ++call)
      std::memcpy(&square[call], &outputs[call][byte], count);
    TransposeBits(square);
    for (int64_t i = 0; i < 8 * count; ++i) {
      if (square[i] == 0 || square[i] == UINT64_MAX) continue;
      int32_t& origin = trace.origins[8 * byte + i] = signatures.BitOf(square[i]);
      if (origin >= 0) continue;
      origin = signatures.BitOf(~square[i]);
      trace.inverted[8 * byte + i] = true;
    }
  }
}

}  // namespace

absl::StatusOr<Trace> Trace::Of(BlackBox& box, Extents shape) {
  const Encoding& encoding = box.source.encoding;
  Trace trace;
  trace.shape = shape;
  trace.firsts = {0};
  for (const Field& field : encoding.fields) {
    const int64_t bits = field.is_derived() ? 0 : field.bits * Area(CellCount(field.cell, shape));
    trace.firsts.push_back(static_cast<int32_t>(trace.firsts.back() + bits));
  }
  const Signatures signatures(encoding, trace);
  auto inputs = InputBits(signatures, trace.firsts.back());
  std::vector<std::vector<uint8_t>> outputs;
  for (int call = 0; call < kTraceCalls; ++call) {
    const Sample sample = SampleOfBits(box.source, trace, std::exchange(inputs[call], {}), call);
    TFMT_ASSIGN_OR_RETURN(trace.packed, box.Pack(sample, shape));
    if (std::ssize(trace.packed.bytes) > kMaxProbeBytes) {
      return Invalid("the packer gives ", trace.packed.bytes.size(), " bytes for the shape ",
                     ShapeText(shape), ", which is past the limit of ", kMaxProbeBytes);
    }
    if (call % 32 == 1) TFMT_RETURN_IF_ERROR(box.CheckRepeats(sample, shape, trace.packed));
    outputs.push_back(trace.packed.bytes);
  }
  SetOrigins(signatures, outputs, trace);
  return trace;
}

int Trace::FieldOf(int32_t input_bit) const {
  int field = 0;
  while (firsts[field + 1] <= input_bit) ++field;
  return field;
}

bool Trace::IsConstantByte(int64_t byte) const {
  const auto constant = [](int32_t origin) { return origin == kConstant; };
  return std::all_of(&origins[8 * byte], &origins[8 * byte] + 8, constant);
}

}  // namespace tfmt::learning
