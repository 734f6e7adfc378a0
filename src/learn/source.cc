#include "learn/source.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/kernels/one_element.h"
#include "tensor/allocation.h"
#include "tfmt/encoding.h"

namespace tfmt::learning {
namespace {

// Each number in as many whole bytes as it needs, or in half of one.
std::vector<uint8_t> Squeezed(const Numbers& numbers, int bits) {
  std::vector<uint8_t> bytes(CeilBytes(std::ssize(numbers), bits));
  const auto copy = [&](auto* words) { std::ranges::copy(numbers, words); };
  if (bits == 8) copy(bytes.data());
  if (bits == 16) copy(reinterpret_cast<uint16_t*>(bytes.data()));
  if (bits == 32) copy(reinterpret_cast<uint32_t*>(bytes.data()));
  for (size_t i = 0; i < numbers.size() && bits == 4; ++i)
    bytes[i / 2] |= (numbers[i] & 15) << i % 2 * 4;
  return bytes;
}

absl::StatusOr<Tensor> ArrayOf(Numbers numbers, int bits, DType dtype, DimSpan shape) {
  if (IsSigned(dtype) && !IsFloat(dtype)) {
    const uint32_t sign = uint32_t{1} << (bits - 1);
    for (uint32_t& number : numbers) number = (number ^ sign) - sign;
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, shape));
  TFMT_ASSIGN_OR_RETURN(Tensor array, Tensor::Empty(layout));
  const std::vector<uint8_t> bytes = Squeezed(numbers, BitWidth(dtype));
  std::memcpy(array.data(), bytes.data(), bytes.size());
  return array;
}

// Draws the numbers of one field.
class FieldDice {
 public:
  FieldDice(const Source& source, int number, Extents shape)
      : field_(source.encoding.fields[number]),
        exponent_(ExponentBits::Of(field_.dtype)),
        is_code_(number == SoleCodeField(source.encoding)),
        is_plain_(!source.format.is_encoded()) {
    const Encoding& encoding = source.encoding;
    if (number == encoding.groups) {
      choices_.resize(shape.columns / GroupSize(encoding));
      std::iota(choices_.begin(), choices_.end(), 0);
    }
    if (source.fixed && source.fixed->field == number) choices_ = {source.fixed->number};
    for (const Encoding::Node& node : encoding.terms[kScale]) {
      if (node.op != Encoding::Instruction::kLookUp || node.field != number) continue;
      const std::vector<float>& table = encoding.tables[node.table].values;
      for (uint32_t i = 0; i < table.size(); ++i) {
        if (std::abs(table[i]) >= 0.25F && std::abs(table[i]) <= 2) tame_choices_.push_back(i);
      }
    }
    if (tame_choices_.size() < 4) tame_choices_.clear();
  }

  uint32_t Roll(Values values, uint64_t random) const {
    if (!choices_.empty()) return choices_[random % choices_.size()];
    if (values == Values::kWild) return Wild(random);
    if (values == Values::kZero) return 0;
    if (!tame_choices_.empty()) return tame_choices_[random % tame_choices_.size()];
    if (exponent_.count > 0) {
      if (values == Values::kLowest && is_code_) return 0;
      return NearOne(random, values == Values::kOrdinary ? exponent_.first : 3);
    }
    if (values == Values::kLowest) return 0;
    if (values == Values::kMiddle) return uint32_t{1} << (field_.bits - 1);
    return (values == Values::kHighest ? UINT32_MAX : random) & LowBits(field_.bits);
  }

 private:
  uint32_t WithExponent(uint32_t number, uint32_t exponent) const {
    const uint32_t others = LowBits(field_.bits) & ~(LowBits(exponent_.count) << exponent_.first);
    return (number & others) | exponent << exponent_.first;
  }

  // A float of either sign from 1/2 to 2, which has at most `precision` bits after its first.
  uint32_t NearOne(uint64_t random, int precision) const {
    const uint32_t number = random & ~LowBits(std::max(exponent_.first - precision, 0));
    return WithExponent(number, LowBits(exponent_.count - 1) - (random >> 63));
  }

  uint32_t Wild(uint64_t random) const {
    auto number = static_cast<uint32_t>(random) & LowBits(field_.bits);
    if (exponent_.count == 0) return number;
    const uint32_t top = LowBits(exponent_.count);
    const uint64_t choice = random >> 32 & 15;
    // Only a tensor of plain floats has infinities, and scales are far from them.
    const bool is_scale = !is_plain_ && exponent_.count == 8;
    if (choice < 2) number &= ~LowBits(exponent_.first);
    uint32_t exponent = (random >> 40) % top;
    if (is_scale) exponent = top / 2 - 30 + exponent % 60;
    if (choice == 0) exponent = 0;
    if (choice == 1 && is_plain_ && field_.bits >= 16) exponent = top;
    number = WithExponent(number, exponent);
    const bool lacks_minus_zero =
        field_.dtype == DType::kF8E4M3FNUZ || field_.dtype == DType::kF8E5M2FNUZ;
    return lacks_minus_zero && number == 0x80 ? 0 : number;
  }

  const Field& field_;
  ExponentBits exponent_;
  bool is_code_;
  bool is_plain_;
  Numbers choices_;       // The only numbers that the field may have, if it cannot have all.
  Numbers tame_choices_;  // The numbers that look up a tame scale.
};

absl::Status SetInput(const PackerInput& like, Source& source) {
  if (const DType* dtype = std::get_if<DType>(&like)) {
    const int bits = BitWidth(*dtype);
    if (*dtype == DType::kBool || bits > (IsFloat(*dtype) ? 32 : 16)) {
      return Invalid("an encoding holds floats of up to 32 bits and integers of up to 16, so like ",
                     "cannot be ", *dtype);
    }
    source.dtype = *dtype;
    TFMT_ASSIGN_OR_RETURN(source.encoding,
                          ParseEncoding(Cat("tile 1x8 ", bits, "; field w ", *dtype,
                                            " @0 k(8:", bits, "); code w; pad")));
    return absl::OkStatus();
  }
  source.format = std::get<Format>(like);
  if (!source.format.is_encoded())
    return Invalid("like must be an encoding or a dtype, and ", source.format.name(),
                   " is neither");
  source.encoding = *EncodingOf(source.format);
  if (source.encoding.axes.empty()) return absl::OkStatus();
  return Invalid("a packer is tried on matrices, which ", source.format.name(), " does not take");
}

}  // namespace

absl::StatusOr<Source> Source::Of(const PackerInput& like, DimSpan multiple) {
  const auto in_range = [](int64_t extent) { return extent >= 1 && extent <= kMaxUnitValues; };
  if (multiple.size() != 2 || !std::ranges::all_of(multiple, in_range)) {
    return Invalid("multiple must be the rows and the columns, each from 1 to ", kMaxUnitValues,
                   ", not ", multiple);
  }
  Source source;
  TFMT_RETURN_IF_ERROR(SetInput(like, source));
  source.step = {multiple[0], multiple[1]};
  for (const Field& field : source.encoding.fields)
    source.step = CommonMultiple(source.step, field.cell);
  if (!source.encoding.pad) source.step = CommonMultiple(source.step, source.encoding.least);
  return source;
}

Sample Source::Draw(Extents shape, Values values, uint64_t seed) const {
  constexpr Values kPatches[] = {Values::kWild, Values::kZero, Values::kMiddle, Values::kHighest};
  Sample sample(encoding.fields.size());
  for (int number = 0; number < std::ssize(sample); ++number) {
    const Field& field = encoding.fields[number];
    if (field.is_derived()) continue;
    const FieldDice dice(*this, number, shape);
    const Extents count = CellCount(field.cell, shape);
    const uint64_t start = Scramble(Scramble(seed) + number);
    sample[number].resize(Area(count));
    for (int64_t i = 0; i < Area(count); ++i) {
      Values own = values;
      if (values == Values::kPatchy) {
        const int64_t stretch = i % count.columns * field.cell.columns / 256;
        own = kPatches[Scramble(Scramble(start - i / count.columns) + stretch) % 4];
      }
      sample[number][i] = dice.Roll(own, Scramble(start + i));
    }
  }
  return sample;
}

absl::StatusOr<Tensor> Source::TensorOf(const Sample& sample, Extents shape) const {
  const Dims dims = {shape.rows, shape.columns};
  if (!format.is_encoded()) return ArrayOf(sample[0], BitWidth(dtype), dtype, dims);
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, dims, format));
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, ClearedTensor(layout));
  for (size_t i = 0; i < sample.size(); ++i) {
    const Field& field = encoding.fields[i];
    if (field.is_derived()) continue;
    const Extents count = CellCount(field.cell, shape);
    const Dims own = encoding.flat ? Dims{Area(count)} : Dims{count.rows, count.columns};
    TFMT_ASSIGN_OR_RETURN(const Tensor numbers, ArrayOf(sample[i], field.bits, field.dtype, own));
    TFMT_RETURN_IF_ERROR(SetField(tensor, field.name, numbers));
  }
  return tensor;
}

int64_t Source::Bits(Extents shape) const {
  int64_t bits = 0;
  for (const Field& field : encoding.fields)
    bits += field.is_derived() ? 0 : field.bits * Area(CellCount(field.cell, shape));
  return bits;
}

ExponentBits ExponentBits::Of(DType dtype) {
  using enum DType;
  if (dtype == kF32) return {23, 8};
  if (dtype == kBF16) return {7, 8};
  if (dtype == kF16) return {10, 5};
  if (dtype == kF8E4M3 || dtype == kF8E4M3FNUZ) return {3, 4};
  if (dtype == kF8E5M2 || dtype == kF8E5M2FNUZ) return {2, 5};
  return {0, dtype == kF8E8M0 ? 8 : 0};
}

std::vector<double> ValuesOf(const Numbers& numbers, DType dtype, int bits) {
  if (IsFloat(dtype)) {
    std::vector<float> floats(numbers.size());
    CastLanes(Squeezed(numbers, std::max(bits, 8)).data(), dtype, floats.data(), DType::kF32,
              std::ssize(floats));
    return {floats.begin(), floats.end()};
  }
  const int64_t sign = IsSigned(dtype) ? int64_t{1} << (bits - 1) : 0;
  std::vector<double> values(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i)
    values[i] = static_cast<double>((numbers[i] ^ sign) - sign);
  return values;
}

Numbers NumbersOf(const std::vector<double>& values, DType dtype) {
  const int bits = BitWidth(dtype);
  Numbers numbers(values.size());
  if (!IsFloat(dtype)) {
    for (size_t i = 0; i < values.size(); ++i)
      numbers[i] = static_cast<uint32_t>(std::llrint(values[i])) & LowBits(bits);
    return numbers;
  }
  const std::vector<float> floats(values.begin(), values.end());
  const int64_t size = CeilDiv(bits, 8);
  std::vector<uint8_t> bytes(values.size() * size);
  CastLanes(floats.data(), DType::kF32, bytes.data(), dtype, std::ssize(floats));
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&numbers[i], &bytes[i * size], size);
  return numbers;
}

std::string ShapeText(Extents shape) { return Cat("(", shape.rows, ", ", shape.columns, ")"); }

std::vector<int64_t> DivisorsOf(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t i = 1; i <= number; ++i) {
    if (number % i == 0) divisors.push_back(i);
  }
  return divisors;
}

}  // namespace tfmt::learning
