#include "cpu/fields/code_access.h"

#include <algorithm>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "encoding/terms.h"

namespace tfmt {
namespace {

constexpr int64_t kWindowBytes = 16;

// The first bit in its record that one part has of each code of a step.
using StepBits = std::array<int64_t, kCodeStep>;

// A field's record, with the bits of each of its steps.
struct Record {
  // Nothing if the pieces would crowd the first-level cache.
  static std::optional<Record> Of(const Encoding& encoding, const Encoding::Field& field) {
    constexpr int64_t kMostSteps = 128;
    const auto& [plane, size, bytes] = encoding.tiles[field.tile];
    int64_t tiles = kCodeStep / std::gcd(kCodeStep, size.columns);
    while (tiles * bytes < kWindowBytes) tiles *= 2;
    if (size.rows * size.columns * tiles > kMostSteps * kCodeStep) return std::nullopt;
    Record record = {{.record_columns = tiles * size.columns,
                      .record_bytes = tiles * bytes,
                      .masks = {static_cast<uint16_t>((1 << field.bits) - 1), 0},
                      .flip = static_cast<uint16_t>(FlipOf(field))},
                     {}};
    for (const Encoding::Part& part : field.parts) {
      std::vector<StepBits>& steps = record.parts.emplace_back();
      for (int64_t i = 0; i < size.rows * record.access.record_columns; ++i) {
        const int64_t column = i % record.access.record_columns;
        if (i % kCodeStep == 0) steps.emplace_back();
        steps.back()[i % kCodeStep] =
            column / size.columns * bytes * 8 +
            Encoding::BitOf(part, i / record.access.record_columns, column);
      }
    }
    record.ShortenIfPeriodic();
    return record;
  }

  // Makes the record one step, if all its steps lie alike in equal shares of it.
  void ShortenIfPeriodic() {
    const int64_t steps = access.record_columns / kCodeStep;
    const int64_t bytes = access.record_bytes / steps;
    if (std::ssize(parts[0]) != steps || bytes * steps != access.record_bytes ||
        bytes < kWindowBytes)
      return;
    for (const std::vector<StepBits>& part : parts) {
      for (int64_t i = 0; i < access.record_columns; ++i) {
        const int64_t first = part[0][i % kCodeStep];
        if (part[i / kCodeStep][i % kCodeStep] != first + i / kCodeStep * 8 * bytes) return;
      }
    }
    access.record_columns = kCodeStep;
    access.record_bytes = bytes;
    for (std::vector<StepBits>& part : parts) part.resize(1);
  }

  bool is_one_step() const { return access.record_columns == kCodeStep; }

  // The access of `shape`, if there is one part and one step, which `fits` takes in each row. The
  // windows start at multiples of `bytes`.
  std::optional<CodeAccess> If(CodeShape shape, int64_t bytes,
                               absl::FunctionRef<bool(const StepBits&)> fits) const {
    if (parts.size() > 1 || !is_one_step() || !std::ranges::all_of(parts[0], fits))
      return std::nullopt;
    CodeAccess result = access;
    result.shape = shape;
    for (const StepBits& bits : parts[0]) {
      CodePiece& piece = result.pieces.emplace_back();
      for (const int half : {0, 1})
        piece.windows[half] = static_cast<int32_t>(bits[half * kWindowCodes] / (8 * bytes) * bytes);
      piece.shift = static_cast<int32_t>(bits[0] % (8 * bytes));
    }
    return result;
  }

  CodeAccess access;
  std::vector<std::vector<StepBits>> parts;
};

// Whether the codes of each half of the step are `stride` bits apart.
bool HalvesHaveStride(const StepBits& bits, int64_t stride) {
  for (int i = 1; i < kCodeStep; ++i) {
    if (i != kWindowCodes && bits[i] != bits[i - 1] + stride) return false;
  }
  return true;
}

std::optional<CodeAccess> AsBytes(const Record& record, const Encoding::Field& field) {
  return record.If(CodeShape::kBytes, 1, [&](const StepBits& bits) {
    return field.bits == 8 && HalvesHaveStride(bits, 8) && (bits[0] | bits[kWindowCodes]) % 8 == 0;
  });
}

// Adds to `piece` the codes of one half of a step that lie in its first window and are not yet
// `taken`. Their `width` bits go to bit `place` of their lanes. False if a lane cannot do that.
bool TakeWindow(const StepBits& bits, int half, int64_t width, int64_t place, int64_t record_bytes,
                int64_t lanes, std::array<bool, kCodeStep>& taken, CodePiece& piece) {
  int64_t start = record_bytes - kWindowBytes;
  for (int64_t code = half * kWindowCodes; code < (half + 1) * kWindowCodes; ++code) {
    if (!taken[code]) start = std::min(start, bits[code] / 8);
  }
  piece.windows[half] = static_cast<int32_t>(start);
  for (int64_t lane = 0; lane < kCodeStep; ++lane) {
    const int64_t code = CodeInLane(lane, lanes);
    const int64_t first = bits[code] / 8 - start;
    const int64_t last = (bits[code] + width - 1) / 8 - start;
    if (code / kWindowCodes != half || taken[code] || last >= kWindowBytes) continue;
    // A multiplication can only shift down, so bits from one byte go into the lane's upper half.
    const int64_t down = bits[code] % 8 + (first == last ? 8 : 0) - place;
    if (down < 1) return false;
    piece.shuffle[2 * lane] = static_cast<uint8_t>(first);
    piece.shuffle[2 * lane + 1] = static_cast<uint8_t>(last);
    piece.multipliers[lane] = static_cast<uint16_t>(1 << (16 - down));
    taken[code] = true;
  }
  return true;
}

// Each part of the field takes `windows` pieces.
std::optional<CodeAccess> AsPieces(const Record& record, const Encoding::Field& field,
                                   size_t windows, int64_t lanes) {
  const size_t count = windows * record.parts.size();
  if (count > 2) return std::nullopt;
  CodeAccess access = record.access;
  access.shape = count == 1 ? CodeShape::kOnePiece : CodeShape::kTwoPieces;
  if (!record.is_one_step())
    access.shape = count == 1 ? CodeShape::kOnePieceEach : CodeShape::kTwoPiecesEach;
  access.pieces.resize(count * record.parts[0].size());
  int64_t place = 0;
  for (size_t part = 0; part < record.parts.size(); place += field.parts[part++].bits) {
    const int64_t width = field.parts[part].bits;
    for (size_t step = 0; step < record.parts[part].size(); ++step) {
      std::array<bool, kCodeStep> taken = {};
      for (size_t number = part * windows; number < (part + 1) * windows; ++number) {
        access.masks[number] = static_cast<uint16_t>(((1 << width) - 1) << place);
        for (const int half : {0, 1}) {
          if (!TakeWindow(record.parts[part][step], half, width, place, access.record_bytes, lanes,
                          taken, access.pieces[step * count + number])) {
            return std::nullopt;
          }
        }
      }
      if (std::ranges::count(taken, false) > 0) return std::nullopt;
    }
  }
  return access;
}

}  // namespace

std::optional<CodeAccess> PickLoader(const Encoding& encoding, const Encoding::Field& field,
                                     int64_t lanes) {
  const std::optional<Record> record = Record::Of(encoding, field);
  if (!record) return std::nullopt;
  if (auto bytes = AsBytes(*record, field); bytes || lanes == 1) return bytes;
  const auto in_words = [&](const StepBits& bits) {
    return HalvesHaveStride(bits, 32) && bits[0] % 32 == bits[kWindowCodes] % 32 &&
           bits[0] % 32 + field.bits <= 32 && record->access.record_bytes % 4 == 0;
  };
  if (auto words = record->If(CodeShape::kWords, 4, in_words)) return words;
  if (auto pieces = AsPieces(*record, field, 1, lanes)) return pieces;
  return AsPieces(*record, field, 2, lanes);
}

std::optional<CodeAccess> PickStorer(const Encoding& encoding, const Encoding::Field& field,
                                     int64_t lanes) {
  const std::optional<Record> record = Record::Of(encoding, field);
  if (!record) return std::nullopt;
  if (field.parts[0].bits != 4 || lanes == 1) return AsBytes(*record, field);
  const Record nibbles = {record->access, {record->parts[0]}};
  const auto paired = [&](CodeShape shape, int64_t stride, int64_t second_half) {
    return nibbles.If(shape, 1, [&](const StepBits& bits) {
      return bits[0] % 8 == 0 && bits[kWindowCodes] == bits[0] + second_half &&
             HalvesHaveStride(bits, stride);
    });
  };
  std::optional<CodeAccess> halves = paired(CodeShape::kHalves, 8, 4);
  if (field.bits == 4) return halves ? halves : paired(CodeShape::kNeighbours, 4, 4 * kWindowCodes);
  if (!halves || field.bits != 5 || FlipOf(field) != 0) return std::nullopt;
  halves->shape = CodeShape::kHalvesAndBits;
  for (size_t step = 0; step < halves->pieces.size(); ++step) {
    const StepBits& bits = record->parts[1][step];
    if (bits[0] % 8 != 0 || bits[kWindowCodes] != bits[0] + kWindowCodes ||
        !HalvesHaveStride(bits, 1))
      return std::nullopt;
    halves->pieces[step].windows[1] = static_cast<int32_t>(bits[0] / 8);
  }
  return halves;
}

std::string_view NameOf(CodeShape shape) {
  constexpr std::string_view kNames[] = {"bytes",
                                         "floats",
                                         "words",
                                         "one piece",
                                         "two pieces",
                                         "one piece for each step",
                                         "two pieces for each step",
                                         "halves",
                                         "halves and bits",
                                         "neighbours"};
  return kNames[static_cast<int>(shape)];
}

}  // namespace tfmt
