// Learning an encoding from its packer.
//
//   trace     64 calls show which bit of the input each bit of the output copies.
//   unit      The periods of those copies give a shape that whole tiles fill, which is then traced.
//   stored    The other bits must be constants, or numbers that are made from the fields.
//   draft     What is stored gives the fields and the formula.
//   planes    The places of the fields give the tiles and the digits.
//   check     The encoding must write the packer's bytes for other values and other shapes.
//
// A tile that is larger than the probe looks like no tile, or like a smaller one. So if a step
// fails in a way that this could explain, all starts again with a larger probe.

#include "tfmt/learn.h"

#include "base/status.h"
#include "formats/builtin.h"
#include "learn/check.h"
#include "learn/planes.h"
#include "learn/unit.h"
#include "tfmt/encoding.h"

namespace tfmt {
namespace learning {
namespace {

class Learner {
 public:
  Learner(const Packer& pack, Source source) : box_(pack, std::move(source)) {}

  absl::StatusOr<Encoding> Run() {
    constexpr int kMostProbes = 7;
    std::optional<Extents> shape = FirstShape();
    if (!shape) {
      return Invalid("a probe needs twice the rows and columns of ", ShapeText(step()),
                     ", which is past the limit of ", kMaxProbeValues, " values and ",
                     kMaxProbeBits / 8, " bytes; give a smaller multiple");
    }
    absl::StatusOr<Encoding> result;
    for (int probes = 0; probes < kMostProbes; ++probes) {
      next_.reset();
      result = Probe(*shape);
      if (result.ok() || box_.broke()) return result;
      if (!next_ || !IsAffordable(*next_)) break;
      shape = next_;
    }
    return Invalid(result.status().message(), Advice());
  }

 private:
  Extents step() const { return box_.source.step; }

  bool IsAffordable(Extents shape) const {
    return Area(shape) <= kMaxProbeValues && box_.source.Bits(shape) <= kMaxProbeBits;
  }

  // Three units along each axis, or two if that is all there is room for.
  std::optional<Extents> ShapeFor(Extents unit) const {
    for (const int64_t count : {3, 2}) {
      if (const Extents shape = Times(unit, {count, count}); IsAffordable(shape)) return shape;
    }
    return std::nullopt;
  }

  std::optional<Extents> FirstShape() const {
    constexpr Extents kUsualUnit = {64, 32};
    Extents unit = step();
    while (unit.columns < kUsualUnit.columns) unit.columns *= 2;
    while (unit.rows < kUsualUnit.rows && Area(unit) < 2 * Area(kUsualUnit)) unit.rows *= 2;
    const std::optional<Extents> shape = ShapeFor(unit);
    return shape ? shape : ShapeFor(step());
  }

  // Asks for a probe that is four times as long along each axis on which `shape` is shorter than
  // `wanted`, if there is one.
  void Grow(Extents shape, Extents wanted) {
    Extents larger = shape;
    for (const Axis axis : kBothAxes) {
      if (shape.*axis < wanted.*axis) larger.*axis *= 4;
      while (larger.*axis < wanted.*axis) larger.*axis *= 2;
    }
    if (larger != shape) next_ = larger;
  }

  // One round of all steps. If it fails, it may set the shape of the next.
  absl::StatusOr<Encoding> Probe(Extents shape) {
    TFMT_ASSIGN_OR_RETURN(const Trace trace, Trace::Of(box_, shape));
    TFMT_ASSIGN_OR_RETURN(const Extents unit, FindUnit(box_, trace));
    TFMT_RETURN_IF_ERROR(CheckFilled(trace, unit));
    TFMT_ASSIGN_OR_RETURN(std::vector<Stored> stored, FindStored(box_, trace, unit));
    TFMT_ASSIGN_OR_RETURN(const Draft draft, Draft::Of(box_.source, trace, stored));
    absl::StatusOr<Encoding> encoding = WithPlanes(box_, draft, unit);
    // The parts of a field may lie in different kinds of tile, which takes a field for each.
    const auto never = [](const Stored::Run&, const Stored::Run&) { return false; };
    if (!encoding.ok() && !box_.broke() && CutIntoSlices(stored, never, trace.packed)) {
      const absl::StatusOr<Draft> sliced = Draft::Of(box_.source, trace, stored);
      const auto second = sliced.ok() ? WithPlanes(box_, *sliced, unit) : encoding;
      if (second.ok() || box_.broke()) encoding = second;
    }
    if (!encoding.ok()) {
      constexpr Extents kUsuallyEnough = {256, 256};
      Grow(shape, kUsuallyEnough);
      return encoding;
    }
    TFMT_ASSIGN_OR_RETURN(Encoding padded, WithPadding(box_, *std::move(encoding)));
    const Verdict verdict = Check(box_, padded, shape, step());
    if (verdict.status.ok()) return padded;
    if (!verdict.shape) return verdict.status;
    if (verdict.shape->rows > shape.rows || verdict.shape->columns > shape.columns)
      Grow(shape, *verdict.shape);
    nearly_.emplace(std::move(padded), shape);
    return Within("its layout depends on the shape", verdict.status);
  }

  // Checks that the trace has at least two whole units along each axis.
  absl::Status CheckFilled(const Trace& trace, Extents unit) {
    const Extents shape = trace.shape;
    const auto fills = [&](Axis axis) {
      return unit.*axis != 0 && shape.*axis % unit.*axis == 0 && shape.*axis > unit.*axis;
    };
    if (std::ranges::all_of(kBothAxes, fills)) return absl::OkStatus();
    if (Area(unit) != 0) {
      next_ = ShapeFor(unit);
    } else {
      constexpr int64_t kLongestPeriod = 2048;
      const auto wanted = [&](Axis axis) {
        return unit.*axis == 0 && shape.*axis < 2 * kLongestPeriod ? shape.*axis + 1 : 0;
      };
      Grow(shape, {wanted(&Extents::rows), wanted(&Extents::columns)});
    }
    const auto moves = [&](int64_t byte) { return !trace.IsConstantByte(byte); };
    return Invalid("for the shape ", ShapeText(shape), ", it cannot explain ",
                   trace.packed.BytesText(moves), ", whose order does not repeat along the ",
                   fills(&Extents::rows) ? "columns" : "rows", " as that of tiles does");
  }

  // Names a larger multiple with which the last encoding passes the check, if it finds one.
  std::string Advice() {
    if (!nearly_) return "";
    const auto& [encoding, probe] = *nearly_;
    const Extents unit = CommonMultiple(step(), encoding.unit);
    for (const Extents more : {Extents{1, 1}, Extents{1, 2}, Extents{2, 1}}) {
      const Extents multiple = Times(unit, more);
      if (multiple != step() && Check(box_, encoding, probe, multiple).status.ok())
        return Cat(". It can be learned for multiples of ", ShapeText(multiple));
    }
    return "";
  }

  BlackBox box_;
  std::optional<Extents> next_;
  // The last encoding that was right for its probe, and the shape of that probe.
  std::optional<std::pair<Encoding, Extents>> nearly_;
};

}  // namespace
}  // namespace learning

absl::StatusOr<Format> Learn(const std::string& name, const Packer& pack, const PackerInput& like,
                             DimSpan multiple) {
  const auto learn = [&]() -> absl::StatusOr<Format> {
    if (!pack) return Invalid("there is no packer");
    TFMT_RETURN_IF_ERROR(CheckNewKindName(name));
    TFMT_ASSIGN_OR_RETURN(learning::Source source, learning::Source::Of(like, multiple));
    TFMT_ASSIGN_OR_RETURN(const Encoding encoding,
                          learning::Learner(pack, std::move(source)).Run());
    TFMT_RETURN_IF_ERROR(
        RegisterFormatKind(EncodedKind(name, "learned from its packer", PrintEncoding(encoding))));
    return ParseFormat(name);
  };
  return Within(Cat("cannot learn ", Quoted(name)), learn());
}

}  // namespace tfmt
