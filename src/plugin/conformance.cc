// CheckFormat tries a format on many small shapes and dtypes, and stops at the first broken rule.
//
// Take a format that gives the shape (2, 3) the strides (2, 1) by mistake. Listing the offset of
// every position shows that (0, 2) and (1, 0) both lie at 2, and the error names that layout and
// offset. A layout that passes is then collapsed, serialized and reordered, and each result is
// compared with the plain reference.

#include <algorithm>
#include <random>

#include "base/status.h"
#include "encoding/placement.h"
#include "reference/reference.h"
#include "tensor/allocation.h"
#include "tfmt/archive.h"
#include "tfmt/encoding.h"
#include "tfmt/plugin.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

std::vector<int64_t> AllOffsets(const Layout& layout) {
  std::vector<int64_t> offsets;
  reference::ForEachElement({layout}, [&](const int64_t* at) { offsets.push_back(at[0]); });
  return offsets;
}

absl::Status CheckAddresses(const Layout& layout) {
  IndexMap whole = layout.map();
  whole.shape = layout.padded_shape();
  TFMT_ASSIGN_OR_RETURN(const Layout padded,
                        Layout::FromMap(layout.dtype(), whole, Format::Mapped(), false));
  std::vector<int64_t> offsets = AllOffsets(layout.element_count() > 0 ? padded : layout);
  std::sort(offsets.begin(), offsets.end());
  if (const auto twice = std::adjacent_find(offsets.begin(), offsets.end());
      twice != offsets.end()) {
    return Invalid("two positions share offset ", *twice);
  }
  const Span span = layout.span();
  if (!offsets.empty() && (offsets[0] < std::max<int64_t>(layout.offset() + span.low_elem, 0) ||
                           offsets.back() >= layout.offset() + span.high_elem)) {
    return Invalid("offsets ", offsets[0], " to ", offsets.back(), " leave the span");
  }
  if (AllOffsets(layout.Collapse()) != AllOffsets(layout)) {
    return Invalid("collapse changes the addresses or their order");
  }
  return absl::OkStatus();
}

absl::Status CheckRoundTrips(const Layout& layout) {
  const Format format = layout.format();
  if (ParseFormat(format.name()).value_or(Format::Mapped()) != format ||
      MakeFormat(format->kind(), format->params()).value_or(Format::Mapped()) != format) {
    return Invalid("its name, or its kind with its parameters, does not give the format back");
  }
  const absl::StatusOr<Layout> again =
      Layout::Create(layout.dtype(), layout.shape(), format, layout.strides(), layout.map().offset);
  if (!again.ok() || *again != layout)
    return Invalid("its own strides are refused or not contiguous");
  TFMT_ASSIGN_OR_RETURN(const Layout read, DeserializeLayout(SerializeLayout(layout)));
  return read == layout ? absl::OkStatus() : Invalid("it is ", read.ToString(), " once serialized");
}

absl::StatusOr<Tensor> Noise(const Layout& layout, std::mt19937& random) {
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  std::generate_n(tensor.storage().data, tensor.storage().size_bytes,
                  [&] { return static_cast<std::byte>(random()); });
  return tensor;
}

absl::Status CheckReorders(const Layout& layout, std::mt19937& random) {
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(layout.dtype(), layout.shape()));
  for (const auto& [from, to] : {std::pair(plain, layout), std::pair(layout, plain)}) {
    TFMT_ASSIGN_OR_RETURN(const Tensor source, Noise(from, random));
    TFMT_ASSIGN_OR_RETURN(const Tensor actual, Noise(to, random));
    TFMT_ASSIGN_OR_RETURN(const Tensor expected, Tensor::Empty(to));
    std::copy_n(actual.storage().data, actual.storage().size_bytes, expected.storage().data);
    reference::Reorder(source, expected);
    TFMT_RETURN_IF_ERROR(Reorder(source, actual));
    if (!reference::SameUpToNan(actual, expected)) {
      return Invalid("the reorder to ", to.format().name(), " differs from the reference");
    }
  }
  return absl::OkStatus();
}

// Shapes of whole tiles, shapes that need the rest or padding, and shapes with a batch.
std::vector<Dims> ShapesToTry(const Encoding& encoding) {
  const auto [rows, columns] = encoding.unit;
  std::vector<Dims> shapes;
  for (const Extents size :
       {encoding.unit, Extents{2 * rows, 3 * columns}, Extents{rows + encoding.least.rows, columns},
        Extents{rows + 1, columns + 1}}) {
    shapes.push_back(ShapeOfMatrix(encoding, size));
  }
  if (encoding.axes.empty()) shapes[1].insert(shapes[1].begin(), 2);
  for (const int axis : encoding.axes.InOrder()) {
    if (axis != encoding.axes.columns.back() && shapes.back()[axis] == 1 && axis < 4)
      shapes.back()[axis] = 2;
  }
  return shapes;
}

// Copies the fields of `source` one by one, which makes tfmt set the derived ones.
absl::Status CheckFieldByField(const Tensor& source, const Tensor& values) {
  TFMT_ASSIGN_OR_RETURN(const Tensor copy, ClearedTensor(source.layout()));
  for (const Encoding::Field& field : EncodingOf(source.format())->fields) {
    if (field.is_derived()) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor numbers, GetField(source, field.name));
    TFMT_RETURN_IF_ERROR(SetField(copy, field.name, numbers));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor again, To(copy, Format()));
  if (!reference::SameUpToNan(again, values)) return Invalid("its fields do not give its values");
  const std::string wrong = reference::WrongDerivedField(copy);
  return wrong.empty() ? absl::OkStatus() : Invalid("field ", wrong, " differs from the reference");
}

// Making the format has already proved that its fields lie inside their tiles, and do not overlap.
absl::Status CheckEncodedFormat(Format format) {
  const Encoding& encoding = *EncodingOf(format);
  TFMT_ASSIGN_OR_RETURN(const Encoding again, ParseEncoding(PrintEncoding(encoding)));
  if (!SameMeaning(again, encoding))
    return absl::InternalError("its description does not read back");
  std::mt19937 random(encoding.unit.rows);
  for (const Dims& shape : ShapesToTry(encoding)) {
    const absl::StatusOr<Layout> layout = Layout::Create(DType::kF32, shape, format);
    if (!layout.ok()) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor source, Noise(*layout, random));
    if (encoding.groups >= 0) {
      TFMT_ASSIGN_OR_RETURN(const Tensor first_group,
                            Tensor::Zeros(*Layout::Create(DType::kU8, {})));
      TFMT_RETURN_IF_ERROR(SetField(source, encoding.fields[encoding.groups].name, first_group));
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor actual, To(source, Format()));
    TFMT_ASSIGN_OR_RETURN(const Tensor expected, Tensor::Empty(actual.layout()));
    reference::Reorder(source, expected);
    absl::Status status = CheckRoundTrips(*layout);
    if (!reference::SameUpToNan(actual, expected))
      status = Invalid("decoding differs from the reference");
    if (status.ok()) status = CheckFieldByField(source, expected);
    TFMT_RETURN_IF_ERROR(Within(layout->ToString(), status));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFormat(Format format) {
  if (format.is_encoded()) return CheckEncodedFormat(format);
  constexpr int kTrials = 300;
  constexpr int64_t kMostSlots = 1 << 13;
  constexpr int64_t kExtents[] = {0, 1, 1, 2, 3, 4, 5, 7, 8, 8, 9, 16, 16, 17, 32, 33, 64};
  constexpr DType kTypes[] = {DType::kF32, DType::kU8, DType::kF16, DType::kF64, DType::kS4};
  std::mt19937 random(kTrials);
  absl::Status refusal = Invalid("every layout is too large to check");
  bool checked = false;
  for (int trial = 0; trial < kTrials; ++trial) {
    Dims shape(format->rank().value_or(trial % 6));
    for (int64_t& extent : shape) extent = kExtents[random() % std::size(kExtents)];
    const DType dtype = kTypes[random() % std::size(kTypes)];
    absl::StatusOr<Layout> layout = Layout::Create(dtype, shape, format);
    while (layout.ok() && layout->span().high_elem > kMostSlots) {
      int64_t& longest = *std::max_element(shape.begin(), shape.end());
      if (shape.empty() || longest == 1) break;
      longest /= 2;
      layout = Layout::Create(dtype, shape, format);
    }
    // A format may refuse shapes and dtypes, but not break the rules of a lowering.
    if (absl::IsInternal(layout.status())) return layout.status();
    if (!layout.ok()) refusal = layout.status();
    if (!layout.ok() || layout->span().high_elem > 256 * kMostSlots) continue;
    checked = checked || layout->element_count() > 0;
    absl::Status status = CheckAddresses(*layout);
    if (status.ok()) status = CheckRoundTrips(*layout);
    if (status.ok()) status = CheckReorders(*layout, random);
    TFMT_RETURN_IF_ERROR(Within(layout->ToString(), status));
  }
  return checked ? absl::OkStatus()
                 : Within(Cat(format.name(), " refused every shape that was tried"), refusal);
}

}  // namespace tfmt
