#include "learn/slots.h"

#include <algorithm>

namespace tfmt::learning {
namespace {

// The wider first, since part of a number often passes for a number too. A float goes before them
// if the array has its dtype.
std::vector<DType> NumberTypes(DType of_array) {
  using enum DType;
  std::vector<DType> dtypes = {kF32, kS32, kF16, kBF16, kS16, kS8};
  if (IsFloat(of_array) && BitWidth(of_array) >= 8 && BitWidth(of_array) <= 32) {
    std::erase(dtypes, of_array);
    dtypes.insert(dtypes.begin(), of_array);
  }
  return dtypes;
}

// Adds a slot like `model` for each byte of each type that could be the one at `model.first`. Of
// each type, the one that is aligned in its array comes first.
void AddWholeBytes(const Slot& model, DType of_array, std::vector<Slot>& slots) {
  for (const DType dtype : NumberTypes(of_array)) {
    const int bits = BitWidth(dtype);
    for (int back = 0; back < bits; back += 8) {
      Slot slot = model;
      slot.dtype = dtype;
      slot.bits = bits;
      slot.first = model.PlaceOf(-((model.first - model.array_start + back) % bits));
      const bool is_cut = slot.PlaceOf(bits - 1) != slot.first + bits - 1;
      if (is_cut == (model.element_bits != 0)) slots.push_back(std::move(slot));
    }
  }
}

void AddAnyBits(const Trace& trace, int64_t place, std::vector<Slot>& slots) {
  using enum DType;
  for (const DType dtype : {kF32, kF16, kBF16}) {
    for (int back = 0; back < BitWidth(dtype); ++back)
      slots.push_back({place - back, dtype, BitWidth(dtype), 1});
  }
  // An integer starts at its first computed bit, unless the one below that is a copy.
  for (int bits = 32; bits >= 2 && trace.origins[place] == Trace::kComputed; --bits) {
    for (int back = 0; back < std::min(bits, 2); ++back)
      slots.push_back({place - back, bits > 16 ? kS32 : bits > 8 ? kS16 : kS8, bits, 1});
  }
}

}  // namespace

int64_t Slot::PlaceOf(int64_t bit) const {
  if (element_bits == 0) return first + bit;
  const int64_t before = (first - array_start) % element_bits;
  const int64_t within = (before + bit) & (element_bits - 1);
  return first - before + (before + bit - within) / element_bits * element_step + within;
}

uint32_t Slot::NumberIn(const std::vector<uint8_t>& output) const {
  uint64_t window = 0;
  for (int bit = 0; bit < first % 8 + bits; bit += 8)
    window |= uint64_t{output[PlaceOf(bit) / 8]} << bit;
  return window >> first % 8 & LowBits(bits);
}

std::vector<Slot> SlotsAround(const Trace& trace, int64_t place, SlotKind kind) {
  const int array = trace.packed.ArrayOf(place / 8);
  const DType dtype = trace.packed.dtypes[array];
  Slot model = {place / 8 * 8, dtype, 8};
  model.array_start = 8 * trace.packed.starts[array];
  std::vector<Slot> slots;
  if (kind == SlotKind::kWholeBytes) AddWholeBytes(model, dtype, slots);
  if (kind == SlotKind::kAnyBits) AddAnyBits(trace, place, slots);
  if (kind != SlotKind::kTransposed) return slots;
  for (const int element_bits : {8, 16, 32}) {
    for (const int64_t rows_of_tiles : DivisorsOf(trace.shape.rows)) {
      model.element_bits = element_bits;
      model.element_step = element_bits * rows_of_tiles;
      const bool in_first_tile = (place - model.array_start) % model.element_step < element_bits;
      if (rows_of_tiles > 1 && in_first_tile &&
          8 * trace.packed.SizeOf(array) % model.element_step == 0) {
        AddWholeBytes(model, dtype, slots);
      }
    }
  }
  return slots;
}

}  // namespace tfmt::learning
