#include "cpu/run/operation.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "layout/map_edit.h"
#include "layout/swizzle.h"
#include "tensor/quantization.h"
#include "tfmt/tensor.h"

namespace tfmt {
namespace {

// `length` slots from `offset`, at each step of `loops`.
IndexMap GapMap(int64_t offset, int64_t length, absl::Span<const Digit> loops) {
  IndexMap map;
  map.offset = offset;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    map.digits.push_back({map.rank(), size, stride});
    map.shape.push_back(size);
    map.windows.emplace_back();
  };
  for (const Digit& loop : loops) add_axis(loop.size, loop.stride);
  add_axis(length, 1);
  return map;
}

Pass ZeroingPass(const IndexMap& gap, DType dtype) {
  IndexMap zero = gap;
  zero.offset = 0;
  zero.swizzle = nullptr;
  for (Digit& digit : zero.digits) digit.stride = 0;
  return {{{&gap, BitWidth(dtype)}, {&zero, BitWidth(dtype)}},
          gap.shape,
          Program::Casting(dtype, dtype)};
}

// The dtype of the values that pass through ports. A port can take or give 16-bit floats, which
// spares a program that only casts those.
DType PortType(const Layout& destination, absl::Span<const Layout> inputs, const Program& program) {
  if (inputs.size() != 1 || inputs[0].is_encoded() == destination.is_encoded() ||
      program.values().size() != 2 ||
      program.values()[program.result()].kind != Program::Kind::kCast) {
    return DType::kF32;
  }
  const DType plain = (destination.is_encoded() ? inputs[0] : destination).dtype();
  return IsFloat(plain) && BitWidth(plain) == 16 ? plain : DType::kF32;
}

}  // namespace

absl::Status CheckSameShape(const Layout& source, const Layout& destination) {
  const DimSpan from = source.shape();
  const DimSpan to = destination.shape();
  if (from == to) return absl::OkStatus();
  const bool permuted = std::is_permutation(from.begin(), from.end(), to.begin(), to.end());
  return Invalid(
      "Reorder: source shape ", from, " differs from destination shape ", to,
      permuted ? Cat("; shapes are logical, so keep ", from, " and change the format") : "");
}

absl::Status CheckWritable(const Tensor& destination) {
  if (destination.storage().writable) return absl::OkStatus();
  return absl::FailedPreconditionError(
      Cat("the destination ", destination.layout().ToString(), " is read-only; write to a copy"));
}

absl::Status CheckDistinctAddresses(const Layout& destination, DimSpan counts) {
  const Overlap overlap = SelfOverlap(destination.map(), counts);
  if (overlap == Overlap::kNo) return absl::OkStatus();
  return Invalid("the destination ", destination.ToString(),
                 overlap == Overlap::kYes ? " has" : " may have",
                 " several elements at one address; write to a contiguous tensor");
}

absl::Status AppendOperands(const Tensor& tensor, size_t first, DimSpan shape,
                            std::vector<Layout>& operands) {
  const auto parts = PartsOf(tensor);
  for (size_t i = first; i < parts.size(); ++i) {
    Layout& layout = operands.emplace_back(parts[i]->layout());
    if (i > 0) {
      TFMT_ASSIGN_OR_RETURN(const Tensor spread, SpreadParameters(*parts[i], tensor));
      layout = spread.layout();
    }
    if (layout.shape() == shape) continue;
    const std::optional<IndexMap> map = BroadcastMap(layout.map(), shape);
    if (!map) {
      return Invalid("an operand of shape ", layout.shape(),
                     " does not broadcast to the destination's ", shape);
    }
    TFMT_ASSIGN_OR_RETURN(layout, Layout::FromMap(layout.dtype(), *map, Format::Mapped(), false));
  }
  return absl::OkStatus();
}

std::vector<IndexMap> GapsOf(const Layout& layout) {
  const Span span = layout.span();
  if (!layout.owns_padding() || !layout.is_contiguous() ||
      span.high_elem - span.low_elem <= layout.padded_element_count()) {
    return {};
  }
  absl::InlinedVector<Digit, 12> digits;  // Outer to inner.
  for (const Digit& digit : layout.map().digits) {
    if (digit.size > 1) digits.push_back({digit.axis, digit.size, std::abs(digit.stride)});
  }
  std::sort(digits.begin(), digits.end(),
            [](const Digit& a, const Digit& b) { return a.stride > b.stride; });
  const int64_t low = layout.offset() + span.low_elem;
  std::vector<IndexMap> gaps;
  int64_t covered = 1;  // From the first slot to the last, by the digits passed so far.
  for (; !digits.empty(); digits.pop_back()) {
    Digit& digit = digits.back();
    if (digit.stride < covered) return {};  // Interleaved digits have no regular gaps.
    --digit.size;                           // A gap follows every step but the last.
    if (digit.stride > covered)
      gaps.push_back(GapMap(low + covered, digit.stride - covered, digits));
    covered += digit.size * digit.stride;
  }
  const int64_t rest = span.high_elem - span.low_elem - covered;
  if (rest > 0) gaps.push_back(GapMap(low + covered, rest, {}));
  return gaps;
}

absl::StatusOr<Operation> Operation::Create(const Layout& destination,
                                            absl::Span<const Layout> inputs, const Program& program,
                                            bool reorders) {
  Operation operation;
  if (destination.element_count() == 0) return operation;
  const Dims written =
      destination.owns_padding() ? destination.padded_shape() : destination.map().shape;
  TFMT_RETURN_IF_ERROR(CheckDistinctAddresses(destination, written));
  absl::InlinedVector<Operand, 4> operands = {{&destination.map(), BitWidth(destination.dtype())}};
  const DType ported = PortType(destination, inputs, program);
  if (destination.is_encoded()) {
    operation.converts_ = reorders && inputs[0].is_encoded();
    TFMT_ASSIGN_OR_RETURN(
        EncodedWrite write,
        EncodedWrite::Create(destination, operation.converts_ ? inputs.data() : nullptr, ported));
    operation.write_ = std::make_shared<EncodedWrite>(std::move(write));
    operands[0] = {&destination.map(), BitWidth(ported), &operation.write_->grid()};
  }

  operation.inputs_ = FieldInputs(inputs, ported, operands);
  operation.footprints_.reserve(1 + inputs.size());
  const auto add = [&](const Layout& layout) {
    const int bits = BitWidth(layout.dtype());
    const bool alike =
        &layout == &destination || (bits == BitWidth(destination.dtype()) && !layout.is_encoded() &&
                                    SameAddresses(layout.map(), destination.map(), layout.shape()));
    const auto [low, high] = layout.byte_range();
    operation.footprints_.push_back({low, high, layout.offset() * bits, alike});
  };
  add(destination);
  for (const Layout& input : inputs) add(input);
  for (const Operand& operand : operands) {
    if (operand.map->swizzle != nullptr) TFMT_RETURN_IF_ERROR(operand.map->swizzle->CheckUsable());
  }
  if (ported == DType::kF32) {
    operation.pass_.emplace(operands, written, program);
  } else {
    operation.pass_.emplace(operands, written, Program::Casting(ported, ported));
  }
  for (IndexMap& gap : GapsOf(destination)) {
    gap.swizzle = destination.map().swizzle;
    operation.gaps_.push_back(ZeroingPass(gap, destination.dtype()));
  }
  return operation;
}

absl::Status Operation::Run(absl::Span<const Binding> bindings, AddressRange upcoming,
                            bool is_new) const {
  if (!pass_) return absl::OkStatus();
  const auto address = [&](size_t i, int64_t byte) {
    return reinterpret_cast<uintptr_t>(bindings[i].data) + byte;
  };
  const auto footprint = [&](size_t i) {
    Footprint own = footprints_[i];
    if (bindings[i].layout != nullptr)
      std::tie(own.low, own.high) = bindings[i].layout->byte_range();
    return own;
  };
  const Footprint out = footprint(0);
  absl::InlinedVector<Buffer, 8> bound;
  std::vector<Storage> copies;
  for (size_t i = 0; i < footprints_.size(); ++i) {
    const Footprint own = footprint(i);
    auto* data = static_cast<uint8_t*>(bindings[i].data);
    const bool overlaps =
        address(i, own.low) < address(0, out.high) && address(0, out.low) < address(i, own.high);
    const bool same_elements = own.like_destination &&
                               address(i, own.first_bit >> 3) == address(0, out.first_bit >> 3) &&
                               (own.first_bit & 7) == (out.first_bit & 7);
    if (overlaps && !same_elements) {
      TFMT_ASSIGN_OR_RETURN(Storage copy, Storage::Allocate(own.high - own.low));
      std::memcpy(copy.data, data + own.low, own.high - own.low);
      data = reinterpret_cast<uint8_t*>(copy.data) - own.low;
      copies.push_back(std::move(copy));
    }
    bound.push_back({data, data + own.high});
  }
  FieldInputs::Decoders decoders;
  TFMT_RETURN_IF_ERROR(inputs_.Open(bindings, absl::MakeSpan(bound), decoders, !converts_));
  if (write_) return write_->Run(*pass_, bindings, absl::MakeSpan(bound), is_new);
  pass_->Run(bound, upcoming);
  for (const Pass& gap : gaps_) {
    uint8_t zero[sizeof(uint64_t)] = {};
    gap.Run({bound[0], {zero, zero + sizeof zero}});
  }
  return absl::OkStatus();
}

double Operation::Cycles() const {
  double cycles = pass_ ? pass_->plan().Cycles() : 0;
  for (const Pass& gap : gaps_) cycles += gap.plan().Cycles();
  return cycles;
}

std::string Operation::ToString() const {
  if (!pass_) return "no elements\n";
  std::string text = pass_->plan().ToString() + inputs_.ToString();
  if (write_) text += write_->ToString();
  for (const Pass& gap : gaps_) text += Cat("zeroing ", gap.plan().ToString());
  return text;
}

}  // namespace tfmt
