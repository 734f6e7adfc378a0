#include "learn/stored.h"

#include <algorithm>

#include "base/status.h"

namespace tfmt::learning {
namespace {

// The places of the copies of each input bit, in rising order.
class Copies {
 public:
  Copies(const std::vector<int32_t>& origins, int32_t input_bits) : ends_(input_bits + 2) {
    for (const int32_t origin : origins) {
      if (origin >= 0) ++ends_[origin + 2];
    }
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    places_.resize(ends_.back());
    for (int32_t place = 0; place < std::ssize(origins); ++place) {
      if (origins[place] >= 0) places_[ends_[origins[place] + 1]++] = place;
    }
  }

  int32_t CountOf(int64_t bit) const { return ends_[bit + 1] - ends_[bit]; }
  int32_t PlaceOf(int64_t bit, int copy) const { return places_[ends_[bit] + copy]; }

 private:
  std::vector<int32_t> ends_;
  std::vector<int32_t> places_;
};

// Gathers the copied bits of one field of the input into whole numbers.
class FieldCopies {
 public:
  FieldCopies(const Encoding& encoding, int number, const Trace& trace, const Copies& copies)
      : field_(encoding.fields[number]),
        number_(number),
        trace_(trace),
        copies_(copies),
        cells_(CellCount(field_.cell, trace.shape)) {}

  absl::StatusOr<std::vector<Stored>> Gather() const {
    TFMT_RETURN_IF_ERROR(CheckCounts());
    const int count = copies_.CountOf(BitOf(0, 0));
    const int top = field_.bits - 1;
    std::vector<Stored> all;
    for (int copy = 0; copy < count; ++copy) {
      Stored& stored =
          all.emplace_back(Stored{{FieldTerm(number_), field_.cell}, field_.dtype, field_.cell});
      stored.array = trace_.packed.ArrayOf(copies_.PlaceOf(BitOf(0, 0), copy) / 8);
      for (int bit = 0; bit <= top; ++bit) TFMT_RETURN_IF_ERROR(AddBit(bit, copy, stored));
    }
    for (int copy = count; copy < copies_.CountOf(BitOf(0, top)); ++copy)
      TFMT_RETURN_IF_ERROR(AddBit(top, copy, all[0]));
    if (copies_.CountOf(BitOf(0, top)) > count) TakeAsSigned(all[0]);
    JoinCopies(all, trace_.shape);
    return all;
  }

 private:
  int64_t BitOf(int64_t cell, int bit) const {
    return trace_.firsts[number_] + cell * field_.bits + bit;
  }

  std::string ItsBytes() const {
    return trace_.packed.BytesText([&](int64_t byte) {
      return std::any_of(
          &trace_.origins[8 * byte], &trace_.origins[8 * byte] + 8,
          [&](int32_t bit) { return bit >= BitOf(0, 0) && bit < BitOf(Area(cells_), 0); });
    });
  }

  // Checks that all bits have equally many copies, but that a sign may be extended.
  absl::Status CheckCounts() const {
    const int top = field_.bits - 1;
    const int count = copies_.CountOf(BitOf(0, 0));
    const int signs = copies_.CountOf(BitOf(0, top));
    const bool extends = count == 1 && signs > 1 && top + signs <= 16 && !IsFloat(field_.dtype);
    int64_t lost = -1;
    bool even = true;
    for (int64_t i = 0; i < Area(cells_) * field_.bits; ++i) {
      const int own = copies_.CountOf(BitOf(0, 0) + i);
      even = even && own == (extends && i % field_.bits == top ? signs : count);
      if (own == 0 && lost < 0) lost = i;
    }
    if (even) return absl::OkStatus();
    if (lost < 0) {
      return Invalid("for the shape ", ShapeText(trace_.shape), ", it cannot explain ", ItsBytes(),
                     ", which repeat some bits of field ", field_.name, " more often than others");
    }
    const int64_t cell = lost / field_.bits;
    return Invalid("the packer drops bits: for the shape ", ShapeText(trace_.shape), ", bit ",
                   lost % field_.bits, " of field ", field_.name, " at row ",
                   cell / cells_.columns * field_.cell.rows, " and column ",
                   cell % cells_.columns * field_.cell.columns,
                   " is nowhere in its output. The other bits of that field are in ", ItsBytes());
  }

  // Makes that copy of the field's `bit` the next bit of `stored`.
  absl::Status AddBit(int bit, int copy, Stored& stored) const {
    std::vector<int32_t> places(Area(cells_));
    const int32_t first = copies_.PlaceOf(BitOf(0, bit), copy);
    const bool inverted = trace_.inverted[first];
    const std::vector<int64_t>& starts = trace_.packed.starts;
    const int array = IsFloat(field_.dtype) ? stored.array : trace_.packed.ArrayOf(first / 8);
    bool adjoins = !stored.runs.empty();
    for (int64_t cell = 0; cell < Area(cells_); ++cell) {
      const int32_t place = places[cell] = copies_.PlaceOf(BitOf(cell, bit), copy);
      if (place / 8 < starts[array] || place / 8 >= starts[array + 1]) {
        return Invalid(
            "it cannot explain why field ", field_.name, " is spread over ", ItsBytes(),
            ". Only the bits of an integer can lie in several arrays, alike for all values");
      }
      if (trace_.inverted[place] != inverted) {
        return Invalid("it cannot explain ", ItsBytes(), ", where bit ", bit, " of field ",
                       field_.name, " is inverted for some values only");
      }
      adjoins = adjoins && stored.runs.back().places[cell] + stored.runs.back().bits == place;
    }
    if (inverted) stored.inverted |= uint32_t{1} << stored.bits();
    if (!adjoins) stored.runs.push_back({0, std::move(places)});
    ++stored.runs.back().bits;
    return absl::OkStatus();
  }

  // A number whose top bit is repeated is the field less half of its range, or a signed field.
  void TakeAsSigned(Stored& stored) const {
    stored.dtype = stored.bits() <= 8 ? DType::kS8 : DType::kS16;
    if (IsSigned(field_.dtype)) return;
    stored.quantity.addend = -(1 << (field_.bits - 1));
    stored.inverted ^= LowBits(stored.bits()) & ~LowBits(field_.bits - 1);
  }

  const Field& field_;
  int number_;
  const Trace& trace_;
  const Copies& copies_;
  Extents cells_;
};

}  // namespace

int Stored::bits() const {
  int all = 0;
  for (const Run& run : runs) all += run.bits;
  return all;
}

absl::StatusOr<std::vector<Stored>> FindStored(BlackBox& box, const Trace& trace, Extents unit) {
  const Encoding& encoding = box.source.encoding;
  std::vector<int32_t> origins = trace.origins;
  TFMT_ASSIGN_OR_RETURN(const std::vector<Stored> numbers, FindNumbers(box, trace, unit, origins));
  const Copies copies(origins, trace.firsts.back());
  std::vector<Stored> all;
  for (int field = 0; field < std::ssize(encoding.fields); ++field) {
    if (encoding.fields[field].is_derived()) continue;
    TFMT_ASSIGN_OR_RETURN(std::vector<Stored> own,
                          FieldCopies(encoding, field, trace, copies).Gather());
    std::ranges::move(own, std::back_inserter(all));
  }
  all.insert(all.end(), numbers.begin(), numbers.end());
  const auto share_array = [&](const Stored::Run& a, const Stored::Run& b) {
    return trace.packed.ArrayOf(a.places[0] / 8) == trace.packed.ArrayOf(b.places[0] / 8);
  };
  CutIntoSlices(all, share_array, trace.packed);
  return all;
}

void JoinCopies(std::vector<Stored>& copies, Extents shape) {
  constexpr int64_t kMostSeparateCopies = 8;
  const int64_t count = std::ssize(copies);
  if (count < 2) return;
  const Extents cell = copies[0].cell;
  // A probe is three units long, so copies that grow with an axis come in threes.
  const bool grows = (cell.rows == kWholeAxis || cell.columns == kWholeAxis) && count % 3 == 0;
  if (count <= kMostSeparateCopies && !grows) return;
  const Extents before = CellCount(cell, shape);
  const Extents size = {shape.rows / before.rows, shape.columns / before.columns};
  const Extents split = {std::gcd(count, size.rows), count / std::gcd(count, size.rows)};
  const auto alike = [&](const Stored& copy) {
    return copy.array == copies[0].array && copy.inverted == copies[0].inverted &&
           std::ranges::equal(copy.runs, copies[0].runs, {}, &Stored::Run::bits,
                              &Stored::Run::bits);
  };
  if (size.columns % split.columns != 0 || !std::ranges::all_of(copies, alike)) return;
  Stored joined = copies[0];
  for (const Axis axis : kBothAxes) {
    if (split.*axis > 1) joined.cell.*axis = size.*axis / split.*axis;
  }
  const Extents after = Times(before, split);
  for (size_t run = 0; run < joined.runs.size(); ++run) {
    joined.runs[run].places.resize(Area(after));
    for (int64_t i = 0; i < Area(after); ++i) {
      const int64_t row = i / after.columns;
      const int64_t column = i % after.columns;
      const Stored& copy = copies[row % split.rows * split.columns + column % split.columns];
      joined.runs[run].places[i] =
          copy.runs[run].places[row / split.rows * before.columns + column / split.columns];
    }
  }
  copies = {std::move(joined)};
}

bool CutIntoSlices(std::vector<Stored>& all,
                   absl::FunctionRef<bool(const Stored::Run&, const Stored::Run&)> together,
                   const Packed& packed) {
  std::vector<Stored> slices;
  for (const Stored& whole : all) {
    const Term expression = whole.quantity.Expression();
    const bool is_copied =
        !IsFloat(whole.dtype) && expression.size() == 1 && expression[0].op == kField;
    const size_t first = slices.size();
    int bit = 0;
    for (const Stored::Run& run : whole.runs) {
      if (bit == 0 || (is_copied && !together(slices.back().runs.back(), run))) {
        slices.push_back({whole.quantity,
                          whole.dtype,
                          whole.cell,
                          {},
                          whole.inverted >> bit,
                          packed.ArrayOf(run.places[0] / 8),
                          std::max(whole.lowest_bit, 0) + bit});
      }
      slices.back().runs.push_back(run);
      bit += run.bits;
    }
    if (slices.size() == first + 1) slices.back().lowest_bit = whole.lowest_bit;
    for (size_t i = first; i < slices.size() && slices.size() > first + 1; ++i) {
      Stored& slice = slices[i];
      const bool is_signed = IsSigned(whole.dtype) && i + 1 == slices.size();
      slice.dtype = *ParseDType(Cat(is_signed ? "s" : "u", slice.bits() <= 8 ? 8 : 16));
      slice.inverted &= LowBits(slice.bits());
    }
  }
  const bool cut = slices.size() > all.size();
  all = std::move(slices);
  return cut;
}

std::string BytesOf(const Stored& stored, const Packed& packed) {
  std::vector<bool> holds(packed.bytes.size());
  for (const Stored::Run& run : stored.runs) {
    for (const int32_t place : run.places)
      std::fill(holds.begin() + place / 8, holds.begin() + (place + run.bits + 7) / 8, true);
  }
  return packed.BytesText([&](int64_t byte) { return holds[byte]; });
}

}  // namespace tfmt::learning
