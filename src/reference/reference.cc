#include "reference/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "layout/swizzle.h"

namespace tfmt::reference {
namespace {

static_assert(std::numeric_limits<Real>::digits >= 64);

struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  // Codes without the sign: of the largest finite value, and of what overflow gives.
  uint64_t largest;
  uint64_t overflow;
  bool has_infinity;  // It follows the largest value. All codes after those are NaN.
  bool nan_for_minus_zero = false;

  uint64_t sign() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  uint64_t one() const { return uint64_t{1} << mantissa_bits; }
};

// Not for f8e8m0, which is only an exponent.
FloatFormat FormatOf(DType dtype) {
  const auto ieee = [&](int exponent_bits) {
    const int mantissa_bits = BitWidth(dtype) - 1 - exponent_bits;
    const uint64_t infinity = ((uint64_t{1} << exponent_bits) - 1) << mantissa_bits;
    return FloatFormat{exponent_bits, mantissa_bits, (1 << (exponent_bits - 1)) - 1,
                       infinity - 1,  infinity,      true};
  };
  if (dtype == DType::kF8E4M3) return {4, 3, 7, 0x7E, 0x7E, false};
  if (dtype == DType::kF8E5M2) return {5, 2, 15, 0x7B, 0x7B, true};
  if (dtype == DType::kF8E4M3FNUZ) return {4, 3, 8, 0x7F, 0x7F, false, true};
  if (dtype == DType::kF8E5M2FNUZ) return {5, 2, 16, 0x7F, 0x7F, false, true};
  if (dtype == DType::kF4E2M1) return {2, 1, 1, 7, 7, false};
  return ieee(dtype == DType::kF64 ? 11 : dtype == DType::kF16 ? 5 : 8);
}

uint64_t AllBits(DType dtype) { return ~uint64_t{0} >> (64 - BitWidth(dtype)); }

// Per axis, the part of the offset that each index below `counts` gives.
std::vector<std::vector<int64_t>> AxisOffsets(const IndexMap& map, DimSpan counts) {
  std::vector<std::vector<int64_t>> offsets(counts.size());
  for (int axis = 0; axis < map.rank(); ++axis) {
    for (int64_t i = 0; i < counts[axis]; ++i) {
      int64_t position = map.windows[axis].origin + map.windows[axis].step * i;
      int64_t offset = 0;
      for (auto digit = map.digits.rbegin(); digit != map.digits.rend(); ++digit) {
        if (digit->axis != axis) continue;
        offset += position % digit->size * digit->stride;
        position /= digit->size;
      }
      offsets[axis].push_back(offset);
    }
  }
  return offsets;
}

void ForEachIndex(absl::Span<const Layout> layouts, DimSpan counts,
                  absl::FunctionRef<void(const int64_t*)> visit) {
  if (std::count(counts.begin(), counts.end(), 0) > 0) return;
  std::vector<std::vector<std::vector<int64_t>>> tables;
  for (const Layout& layout : layouts) tables.push_back(AxisOffsets(layout.map(), counts));
  std::vector<int64_t> index(counts.size());
  std::vector<int64_t> offsets(layouts.size());
  for (bool more = true; more;) {
    for (size_t i = 0; i < layouts.size(); ++i) {
      offsets[i] = layouts[i].map().offset;
      for (size_t axis = 0; axis < index.size(); ++axis) offsets[i] += tables[i][axis][index[axis]];
      if (const Swizzle* swizzle = layouts[i].map().swizzle)
        offsets[i] = swizzle->function(offsets[i]);
    }
    visit(offsets.data());
    more = false;
    for (size_t axis = index.size(); !more && axis-- > 0;) {
      more = ++index[axis] < counts[axis];
      if (!more) index[axis] = 0;
    }
  }
}

}  // namespace

uint64_t LoadBits(const Tensor& tensor, int64_t offset) {
  const int bits = BitWidth(tensor.dtype());
  uint64_t word = 0;
  std::memcpy(&word, tensor.storage().data + offset * bits / 8, (bits + 7) / 8);
  return word >> (offset * bits % 8) & AllBits(tensor.dtype());
}

void StoreBits(const Tensor& tensor, int64_t offset, uint64_t bits) {
  const int width = BitWidth(tensor.dtype());
  std::byte* at = tensor.storage().data + offset * width / 8;
  if (width == 4) {
    const int shift = offset % 2 == 0 ? 0 : 4;
    bits = (static_cast<uint64_t>(*at) & (0xF0U >> shift)) | (bits & 0xF) << shift;
  }
  std::memcpy(at, &bits, (width + 7) / 8);
}

Real Decode(DType dtype, uint64_t bits) {
  if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
  if (dtype == DType::kF8E8M0)
    return bits == 0xFF ? NAN : std::ldexp(Real{1}, static_cast<int>(bits) - 127);
  const bool negative = IsSigned(dtype) && bits >> (BitWidth(dtype) - 1) != 0;
  if (!IsFloat(dtype)) {
    return negative ? -static_cast<Real>(AllBits(dtype) - bits) - 1 : static_cast<Real>(bits);
  }
  const FloatFormat format = FormatOf(dtype);
  const uint64_t size = bits & (format.sign() - 1);
  const auto exponent = static_cast<int>(size >> format.mantissa_bits);
  const uint64_t mantissa = size % format.one() + (exponent > 0 ? format.one() : 0);
  Real value = std::ldexp(static_cast<Real>(mantissa),
                          std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (size > format.largest)
    value = format.has_infinity && size == format.largest + 1 ? INFINITY : NAN;
  if (format.nan_for_minus_zero && bits == format.sign()) value = NAN;
  return negative ? -value : value;
}

uint64_t Encode(DType dtype, Real value) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  if (!IsFloat(dtype)) {
    if (std::isnan(value)) return 0;
    const auto highest = static_cast<Real>(AllBits(dtype) >> (IsSigned(dtype) ? 1 : 0));
    value = std::clamp(std::rint(value), IsSigned(dtype) ? -highest - 1 : 0, highest);
    const auto size = static_cast<uint64_t>(std::abs(value));
    return (value < 0 ? -size : size) & AllBits(dtype);
  }
  if (dtype == DType::kF8E8M0) {
    if (!(value >= 0)) return 0xFF;
    value = std::clamp(value, 0x1p-127L, 0x1p127L);
    return 127 + std::ilogb(value) + (value >= std::ldexp(1.5L, std::ilogb(value)) ? 1 : 0);
  }
  const FloatFormat format = FormatOf(dtype);
  const uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) {
    if (format.nan_for_minus_zero) return format.sign();
    return format.largest == format.sign() - 1 ? 0 : sign | (format.sign() - 1);
  }
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  if (exponent > format.bias + 1) return sign | format.overflow;
  // With its leading 1, which adds one to the exponent field, or two if rounding carries.
  const Real mantissa = std::rint(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
  const uint64_t size =
      (exponent + format.bias - 1) * format.one() + static_cast<uint64_t>(mantissa);
  return size == 0 && format.nan_for_minus_zero ? 0 : sign | std::min(size, format.overflow);
}

void ForEachElement(absl::Span<const Layout> layouts,
                    absl::FunctionRef<void(const int64_t* offsets)> visit) {
  ForEachIndex(layouts, layouts[0].shape(), visit);
}

void Clear(const Tensor& tensor) {
  const Layout& layout = tensor.layout();
  if (layout.owns_padding() && layout.is_contiguous()) {
    const Span span = layout.span();
    for (int64_t i = span.low_elem; i < span.high_elem; ++i) {
      StoreBits(tensor, layout.offset() + i, 0);
    }
    return;
  }
  ForEachIndex({layout}, layout.owns_padding() ? layout.padded_shape() : layout.map().shape,
               [&](const int64_t* offsets) { StoreBits(tensor, offsets[0], 0); });
}

void Reorder(const Tensor& source, const Tensor& destination) {
  Clear(destination);
  const DType from = source.dtype();
  const DType to = destination.dtype();
  ForEachElement({source.layout(), destination.layout()}, [&](const int64_t* offsets) {
    const uint64_t bits = source.layout().is_encoded()
                              ? std::bit_cast<uint32_t>(EncodedValue(source, offsets[0]))
                              : LoadBits(source, offsets[0]);
    StoreBits(destination, offsets[1], from == to ? bits : Encode(to, Decode(from, bits)));
  });
}

bool SameUpToNan(const Tensor& a, const Tensor& b) {
  const int64_t size = a.storage().size_bytes;
  if (a.dtype() != b.dtype() || size != b.storage().size_bytes) return false;
  if (size == 0 || std::memcmp(a.storage().data, b.storage().data, size) == 0) return true;
  const int64_t slots = size * 8 / BitWidth(a.dtype());
  for (int64_t i = 0; i < slots; ++i) {
    const uint64_t x = LoadBits(a, i);
    const uint64_t y = LoadBits(b, i);
    if (x != y && !(std::isnan(Decode(a.dtype(), x)) && std::isnan(Decode(a.dtype(), y)))) {
      return false;
    }
  }
  return true;
}

}  // namespace tfmt::reference
