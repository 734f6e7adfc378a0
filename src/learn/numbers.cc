// Finding the numbers that a packer computes.
//
// A bit is suspect unless it is constant, or the only copy of an input bit. The first such bit
// gives guesses at a quantity. That is then computed for all cells, and looked for in the whole
// array by what it is in each of some calls. This repeats until no bit is suspect.

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/status.h"
#include "learn/stored.h"

namespace tfmt::learning {
namespace {

constexpr int kGuessingCalls = 24;
constexpr int kSearchingCalls = 48;
constexpr size_t kMostGuessesTried = 24;

// The last calls have zeros, whose sign tells some expressions apart.
Sample SampleOfCall(const Source& source, Extents shape, int call) {
  constexpr Values kLast[] = {Values::kZero, Values::kLowest, Values::kMiddle};
  const int from_end = kSearchingCalls - 1 - call;
  return source.Draw(shape, from_end < std::ssize(kLast) ? kLast[from_end] : Values::kTame, call);
}

// A small integer looks like a subnormal float, which tame values give only in a float of 8 bits.
bool HasSubnormals(const Slot& slot) {
  const ExponentBits exponent = ExponentBits::Of(slot.dtype);
  const auto is_subnormal = [&](uint32_t number) {
    const uint32_t size = number & LowBits(exponent.first + exponent.count);
    return size != 0 && size >> exponent.first == 0;
  };
  return slot.bits > 8 && std::ranges::any_of(slot.numbers, is_subnormal);
}

class NumberFinder {
 public:
  NumberFinder(BlackBox& box, const Trace& trace, Extents unit, std::vector<int32_t>& origins)
      : box_(box),
        encoding_(box.source.encoding),
        trace_(trace),
        corner_{std::min(unit.rows, trace.shape.rows), unit.columns},
        origins_(origins),
        taken_(origins.size()),
        suspect_(origins.size()) {
    std::vector<uint8_t> copies(trace.firsts.back());
    for (const int32_t origin : origins) {
      if (origin >= 0 && copies[origin] < 2) ++copies[origin];
    }
    for (int64_t place = 0; place < std::ssize(origins); ++place) {
      const int32_t origin = origins[place];
      if (origin == Trace::kComputed || (origin >= 0 && (copies[origin] > 1 || IsWidened(place))))
        suspect_[place] = true;
    }
  }

  absl::StatusOr<std::vector<Stored>> Run() {
    // The arrays and fields whose repeated bits are no whole numbers, and so stay copies.
    std::set<std::pair<int, int>> only_copied;
    for (int64_t place = 0; place < std::ssize(origins_); ++place) {
      if (!suspect_[place] || taken_[place]) continue;
      const int32_t origin = origins_[place];
      const std::pair key(trace_.packed.ArrayOf(place / 8),
                          origin < 0 ? -1 : trace_.FieldOf(origin));
      if (only_copied.contains(key)) continue;
      TFMT_RETURN_IF_ERROR(CallOnce());
      if (found_.size() > kMaxFields) return Invalid("it needs more than ", kMaxFields, " fields");
      if (Explain(place)) continue;
      if (origin == Trace::kComputed) return Unexplained();
      only_copied.insert(key);
    }
    return std::move(found_);
  }

 private:
  // All numbers of one quantity.
  struct Match {
    std::vector<Stored> copies = {};
    std::vector<bool> taken = {};  // With their places.
    int varying_bits = 0;          // In each number.
  };

  // An f32 that was a bf16 is only a copy and zeros, so only the dtype of its array shows it.
  bool IsWidened(int64_t place) const {
    return encoding_.fields[trace_.FieldOf(origins_[place])].dtype == DType::kBF16 &&
           trace_.packed.dtypes[trace_.packed.ArrayOf(place / 8)] == DType::kF32;
  }

  absl::Status Unexplained() const {
    const auto is_computed = [&](int64_t byte) {
      return std::count(&origins_[8 * byte], &origins_[8 * byte] + 8, Trace::kComputed) > 0;
    };
    return Invalid(
        "for the shape ", ShapeText(trace_.shape), ", it cannot explain ",
        trace_.packed.BytesText(is_computed),
        ". They depend on the values, but are not their bits, nor a multiple or a sum of a field");
  }

  absl::Status CallOnce() {
    for (int call = static_cast<int>(outputs_.size()); call < kSearchingCalls; ++call) {
      const Sample sample = SampleOfCall(box_.source, trace_.shape, call);
      TFMT_ASSIGN_OR_RETURN(Packed packed, box_.Pack(sample, trace_.shape));
      outputs_.push_back(std::move(packed.bytes));
      if (call < kGuessingCalls)
        corners_.push_back(SampleOfCall(box_.source, {corner_.rows, trace_.shape.columns}, call));
    }
    return absl::OkStatus();
  }

  // Whether the slot lies in `array`, has a suspect bit, and has none that is `taken`.
  bool IsOpen(const Slot& slot, int array, const std::vector<bool>& taken) const {
    const std::vector<int64_t>& starts = trace_.packed.starts;
    if (slot.first < 8 * starts[array] || slot.PlaceOf(slot.bits - 1) >= 8 * starts[array + 1])
      return false;
    bool suspect = false;
    for (int bit = 0; bit < slot.bits; ++bit) {
      if (taken[slot.PlaceOf(bit)]) return false;
      suspect = suspect || suspect_[slot.PlaceOf(bit)];
    }
    return suspect;
  }

  std::vector<int32_t> OriginsOf(const Slot& slot) const {
    std::vector<int32_t> origins;
    for (int bit = 0; bit < slot.bits; ++bit) origins.push_back(origins_[slot.PlaceOf(bit)]);
    return origins;
  }

  // Whether the bits that the trace found in its slot agree with the guess.
  bool IsPlausible(const Guess& guess, const Slot& slot) const {
    const std::vector<int32_t> origins = OriginsOf(slot);
    const Term expression = guess.quantity.Expression();
    const auto foreign = [&](int32_t origin) {
      return origin >= 0 && !Reads(expression, trace_.FieldOf(origin));
    };
    // Two copies of a nibble in one byte are 17 times its number, but that is not what they mean.
    return std::ranges::none_of(origins, foreign) &&
           (IsFloat(guess.dtype) || IsPowerOfTwo(guess.quantity.factor) ||
            std::ranges::count(origins, Trace::kComputed) > 0);
  }

  // Whether the slot has copies from two cells of a field, as no number does.
  bool MixesCells(const Slot& slot) const {
    std::vector<int32_t> cells(encoding_.fields.size(), -1);
    return std::ranges::any_of(OriginsOf(slot), [&](int32_t origin) {
      if (origin < 0) return false;
      const int field = trace_.FieldOf(origin);
      const int32_t cell = (origin - trace_.firsts[field]) / encoding_.fields[field].bits;
      const int32_t before = std::exchange(cells[field], cell);
      return before >= 0 && before != cell;
    });
  }

  // How many bits of the slot were not the same in all calls.
  int VaryingBits(const Slot& slot) const {
    uint32_t varying = 0;
    for (const std::vector<uint8_t>& output : outputs_)
      varying |= slot.NumberIn(output) ^ slot.NumberIn(outputs_[0]);
    for (int bit = 0; bit < slot.bits; ++bit)
      varying |= uint32_t{origins_[slot.PlaceOf(bit)] != Trace::kConstant} << bit;
    return std::popcount(varying);
  }

  // Replaces `best` by numbers of which one has `place`, if there are any that explain more bits.
  void Improve(int64_t place, SlotKind kind, Match& best) const {
    const int array = trace_.packed.ArrayOf(place / 8);
    std::vector<Slot> slots;
    for (Slot& slot : SlotsAround(trace_, place, kind)) {
      if (!IsOpen(slot, array, taken_) || MixesCells(slot) ||
          VaryingBits(slot) <= best.varying_bits)
        continue;
      for (int call = 0; call < kGuessingCalls; ++call)
        slot.numbers.push_back(slot.NumberIn(outputs_[call]));
      if (!HasSubnormals(slot)) slots.push_back(std::move(slot));
    }
    if (slots.empty()) return;
    size_t tried = 0;
    for (const Guess& guess :
         GuessQuantities(encoding_, slots, corners_, trace_.shape.columns, corner_)) {
      const Slot& slot = slots[guess.slot];
      if (!IsPlausible(guess, slot)) continue;
      Match match = {.taken = taken_, .varying_bits = VaryingBits(slot)};
      match.copies = Search(guess, slot, array, match.taken);
      if (!match.copies.empty()) {
        best = std::move(match);
        return;
      }
      if (++tried == kMostGuessesTried) return;
    }
  }

  // Finds the numbers of which one has `place`, and takes them.
  bool Explain(int64_t place) {
    Match best;
    for (const SlotKind kind : {SlotKind::kWholeBytes, SlotKind::kAnyBits, SlotKind::kTransposed}) {
      if (best.copies.empty() || best.copies[0].bits() < 32) Improve(place, kind, best);
    }
    if (best.copies.empty()) return false;
    taken_ = std::move(best.taken);
    for (size_t i = 0; i < taken_.size(); ++i) {
      if (taken_[i]) origins_[i] = Trace::kConstant;
    }
    JoinCopies(best.copies, trace_.shape);
    found_.insert(found_.end(), best.copies.begin(), best.copies.end());
    return true;
  }

  // The cells of a quantity, by a hash of the `bits` that they hold in all calls.
  std::unordered_map<uint64_t, int32_t> CellsByHash(const Guess& guess, int bits,
                                                    int64_t count) const {
    std::vector<uint64_t> hashes(count);
    for (int call = 0; call < kSearchingCalls; ++call) {
      const Sample sample = SampleOfCall(box_.source, trace_.shape, call);
      const Numbers numbers =
          NumbersOf(guess.quantity.Values(encoding_, sample, trace_.shape), guess.dtype);
      for (int64_t i = 0; i < count; ++i)
        hashes[i] = Scramble(hashes[i] + (numbers[i] & LowBits(bits)));
    }
    std::unordered_map<uint64_t, int32_t> cells(count);
    for (int32_t i = 0; i < count; ++i) cells.emplace(hashes[i], i);
    return cells;
  }

  // Each copy of the quantity in `slot` and in those like it that follow, whose bits it marks as
  // `taken`. There is none unless all cells have equally many.
  std::vector<Stored> Search(const Guess& guess, Slot slot, int array,
                             std::vector<bool>& taken) const {
    const int64_t count = Area(CellCount(guess.quantity.cell, trace_.shape));
    const std::unordered_map<uint64_t, int32_t> cells = CellsByHash(guess, slot.bits, count);
    Stored empty = {guess.quantity, guess.dtype, guess.quantity.cell};
    empty.runs.assign(slot.bits / slot.RunBits(), {slot.RunBits(), std::vector<int32_t>(count)});
    empty.array = array;
    std::vector<Stored> copies;
    std::vector<size_t> seen(count);
    for (; slot.first < 8 * trace_.packed.starts[array + 1]; slot.first += slot.alignment) {
      if (!IsOpen(slot, array, taken)) continue;
      uint64_t hash = 0;
      for (const std::vector<uint8_t>& output : outputs_)
        hash = Scramble(hash + slot.NumberIn(output));
      const auto cell = cells.find(hash);
      if (cell == cells.end() && copies.empty()) return {};
      if (cell == cells.end()) continue;
      const size_t copy = seen[cell->second]++;
      if (copy == copies.size()) copies.push_back(empty);
      for (int bit = 0; bit < slot.bits; ++bit) taken[slot.PlaceOf(bit)] = true;
      for (int run = 0; run < std::ssize(empty.runs); ++run)
        copies[copy].runs[run].places[cell->second] = slot.PlaceOf(run * slot.RunBits());
    }
    if (std::ranges::min(seen) != copies.size()) copies.clear();
    return copies;
  }

  BlackBox& box_;
  const Encoding& encoding_;
  const Trace& trace_;
  Extents corner_;  // The first number of each quantity belongs to a cell that starts in here.
  std::vector<int32_t>& origins_;
  std::vector<bool> taken_;  // For each place.
  std::vector<bool> suspect_;
  std::vector<std::vector<uint8_t>> outputs_;
  std::vector<Sample> corners_;
  std::vector<Stored> found_;
};

}  // namespace

absl::StatusOr<std::vector<Stored>> FindNumbers(BlackBox& box, const Trace& trace, Extents unit,
                                                std::vector<int32_t>& origins) {
  return NumberFinder(box, trace, unit, origins).Run();
}

}  // namespace tfmt::learning
