#include "learn/check.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "layout/intern.h"
#include "learn/expression.h"
#include "learn/trace.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"

namespace tfmt::learning {
namespace {

// The format that the text of `encoding` gives, which is what the user will get.
absl::StatusOr<Format> FormatOf(const Encoding& encoding) {
  TFMT_ASSIGN_OR_RETURN(auto format,
                        tfmt::NewEncodedFormat("learned", {}, PrintEncoding(encoding)));
  return InternFormat(std::move(format));
}

// The planes of `weights` in `format`. It is an error if they do not have the same values.
absl::StatusOr<Packed> PlanesIn(Format format, const Tensor& weights) {
  TFMT_ASSIGN_OR_RETURN(const Tensor converted, To(weights, format));
  if (!weights.layout().is_encoded()) {
    TFMT_ASSIGN_OR_RETURN(const bool same, AllEqual(converted, weights));
    if (!same) return Invalid("some of them change");
  }
  Packed packed;
  for (const Encoding::Plane& plane : EncodingOf(format)->planes) {
    TFMT_ASSIGN_OR_RETURN(const Tensor array, GetPlane(converted, plane.name));
    const auto* bytes = static_cast<const uint8_t*>(array.data());
    packed.bytes.insert(packed.bytes.end(), bytes, bytes + array.layout().size_bytes());
    packed.starts.push_back(std::ssize(packed.bytes));
    packed.dtypes.push_back(plane.dtype);
  }
  return packed;
}

bool IsFloatSum(const Field& field) {
  return IsFloat(field.dtype) && std::ranges::any_of(field.derivation, &Encoding::Node::is_sum);
}

// The bytes of the planes, with a 1 for each bit of a sum of floats.
absl::StatusOr<std::vector<uint8_t>> BitsOfFloatSums(Encoding encoding, const Tensor& weights) {
  std::vector<uint8_t> bits;
  for (int round = 0; round < 2; ++round) {
    TFMT_ASSIGN_OR_RETURN(const Format format, FormatOf(encoding));
    TFMT_ASSIGN_OR_RETURN(const Packed planes, PlanesIn(format, weights));
    bits.resize(planes.bytes.size());
    std::ranges::transform(bits, planes.bytes, bits.begin(), std::bit_xor());
    for (Field& field : encoding.fields)
      field.inverted ^= IsFloatSum(field) ? LowBits(field.bits) : 0;
  }
  return bits;
}

class Checker {
 public:
  Checker(BlackBox& box, const Encoding& encoding, Format format)
      : box_(box),
        encoding_(encoding),
        format_(format),
        sums_floats_(std::ranges::any_of(encoding.fields, IsFloatSum)) {}

  absl::Status Compare(Extents shape, Values values) {
    const Sample sample = box_.source.Draw(shape, values, seed_++);
    TFMT_ASSIGN_OR_RETURN(const Packed theirs, box_.Pack(sample, shape));
    TFMT_ASSIGN_OR_RETURN(const Tensor weights, box_.source.TensorOf(sample, shape));
    const absl::StatusOr<Packed> ours = PlanesIn(format_, weights);
    if (!ours.ok()) {
      // The ways out that a conversion names are none for the packer's author.
      const std::string cause(ours.status().message());
      return Invalid("the packer drops bits, since its arrays cannot hold all values: ",
                     cause.substr(0, cause.find("; ")));
    }
    const std::string start = Cat("for the shape ", ShapeText(shape), ", it cannot explain ");
    for (int array = 0; array < theirs.count(); ++array) {
      if (theirs.SizeOf(array) == ours->SizeOf(array)) continue;
      return Invalid(start, "why array ", array, " has ", theirs.SizeOf(array), " bytes and not ",
                     ours->SizeOf(array));
    }
    if (theirs.bytes == ours->bytes) return absl::OkStatus();
    std::vector<uint8_t> sums(theirs.bytes.size());
    if (sums_floats_) {
      TFMT_ASSIGN_OR_RETURN(sums, BitsOfFloatSums(encoding_, weights));
    }
    const auto differs = [&](int64_t i) { return theirs.bytes[i] != ours->bytes[i]; };
    const bool only_sums =
        theirs.BytesText([&](int64_t i) { return differs(i) && sums[i] == 0; }).empty();
    // Floats of very different sizes have no sum that is the same in every order.
    if (only_sums && (values == Values::kWild || values == Values::kPatchy))
      return absl::OkStatus();
    TFMT_RETURN_IF_ERROR(box_.CheckRepeats(sample, shape, theirs));
    const bool rounds = only_sums && values == Values::kOrdinary;
    return Invalid(start, theirs.BytesText(differs),
                   rounds ? ", which are sums that the packer rounds while it adds. Let it add in "
                            "f64, and round once"
                          : "");
  }

 private:
  BlackBox& box_;
  const Encoding& encoding_;
  Format format_;
  bool sums_floats_;
  uint64_t seed_ = 1000;  // The probes had the lowest seeds.
};

// Multiples of `step`, the smallest first: those around a few units, odd and even ones, powers of
// two, and long ones along each axis, since a packer may work in blocks of many tiles.
std::vector<Extents> ShapesToCheck(Extents step, Extents tiles) {
  constexpr int64_t kLongValues = 1 << 20;
  const Extents unit = CommonMultiple(step, tiles);
  std::vector<Extents> shapes;
  const auto add = [&](int64_t rows, int64_t columns) {
    const Extents shape = {RoundUp(rows, step.rows), RoundUp(columns, step.columns)};
    if (Area(shape) <= kMaxProbeValues && std::ranges::count(shapes, shape) == 0)
      shapes.push_back(shape);
  };
  constexpr Extents kCounts[] = {{1, 1}, {1, 2}, {2, 1}, {2, 3}, {3, 2}, {4, 4}, {5, 7}, {7, 5}};
  for (const Extents count : kCounts) {
    add(count.rows * step.rows, count.columns * step.columns);
    add(count.rows * unit.rows, count.columns * unit.columns);
  }
  for (const int64_t units : {1, 2}) {
    add(units * unit.rows + step.rows, units * unit.columns + step.columns);
    add((units + 1) * unit.rows - step.rows, (units + 1) * unit.columns - step.columns);
    add(units * unit.rows + unit.rows / 2, units * unit.columns + unit.columns / 2);
  }
  for (const int64_t length : {128, 300, 1024, 4200}) {
    // A tile that is larger than the unit shows only if the other axis has two of them.
    add(std::min(length, kLongValues / unit.columns / 2), 2 * unit.columns);
    add(2 * unit.rows, std::min(2 * length, kLongValues / unit.rows / 2));
  }
  add(256, 256);
  add(1024, 1024);
  std::ranges::stable_sort(shapes, {}, Area);
  return shapes;
}

// Each thing that the padding of `encoding` could hold, the usual ones first.
std::vector<Encoding::Filling> FillingsFor(const Encoding& encoding) {
  std::vector<Encoding::Filling> codes = {{}, {.zero_point = true}};
  if (const int number = SoleCodeField(encoding); number >= 0) {
    const Field& field = encoding.fields[number];
    for (uint32_t held = 0; field.bits <= 8 && held <= LowBits(field.bits); ++held)
      codes.push_back({static_cast<int32_t>(held - BiasOf(field))});
    if (field.bits > 8)
      codes.push_back({static_cast<int32_t>(IsSigned(field.dtype) ? -1 : LowBits(field.bits))});
  }
  std::vector<Encoding::Filling> fillings;
  for (const Encoding::Filling& code : codes) {
    fillings.push_back(code);
    fillings.emplace_back(code).last_row = true;
  }
  return fillings;
}

}  // namespace

absl::StatusOr<Encoding> WithPadding(BlackBox& box, Encoding encoding) {
  const Extents step = box.source.step;
  if (CommonMultiple(step, encoding.least) == step) return encoding;
  encoding.pad = true;
  const Extents unit = CommonMultiple(step, encoding.unit);
  std::vector<std::pair<Tensor, Packed>> examples;
  for (const Extents shape : {step, Extents{unit.rows + step.rows, unit.columns + step.columns}}) {
    const Sample sample = box.source.Draw(shape, Values::kTame, examples.size());
    TFMT_ASSIGN_OR_RETURN(const Tensor weights, box.source.TensorOf(sample, shape));
    TFMT_ASSIGN_OR_RETURN(Packed packed, box.Pack(sample, shape));
    examples.emplace_back(weights, std::move(packed));
  }
  for (const Encoding::Filling& filling : FillingsFor(encoding)) {
    encoding.filling = filling;
    const absl::StatusOr<Format> format = FormatOf(encoding);
    if (!format.ok()) continue;
    bool agrees = true;
    for (size_t i = 0; i < examples.size() && agrees; ++i) {
      const absl::StatusOr<Packed> ours = PlanesIn(*format, examples[i].first);
      if (!ours.ok() || ours->starts != examples[i].second.starts) return encoding;
      agrees = ours->bytes == examples[i].second.bytes;
    }
    if (agrees) return encoding;
  }
  encoding.filling = {};
  return encoding;
}

Verdict Check(BlackBox& box, const Encoding& encoding, Extents probe, Extents step) {
  using enum Values;
  const absl::StatusOr<Format> format = FormatOf(encoding);
  if (!format.ok()) return {format.status()};
  Checker checker(box, encoding, *format);
  if (absl::Status status = checker.Compare(probe, kTame); !status.ok()) return {status};
  for (const Values values :
       {kOrdinary, kWild, kWild, kPatchy, kZero, kLowest, kMiddle, kHighest}) {
    if (const absl::Status status = checker.Compare(probe, values); !status.ok())
      return {Within("what the packer does depends on the values", status)};
  }
  for (const Extents shape : ShapesToCheck(step, encoding.unit)) {
    absl::Status status = checker.Compare(shape, kTame);
    if (status.ok() && Area(shape) < Area(probe)) status = checker.Compare(shape, kWild);
    if (!status.ok()) return {status, shape};
  }
  return {};
}

}  // namespace tfmt::learning
