// Layouts as descriptors, and tensors as memories.

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "formats/tag.h"
#include "interop/onednn/support.h"
#include "layout/axis_map.h"
#include "layout/map_checks.h"
#include "layout/map_edit.h"
#include "tensor/host.h"
#include "tfmt/reorder.h"

namespace tfmt::onednn {
namespace {

absl::Status CannotExpress(const Layout& layout, std::string_view what) {
  return absl::UnimplementedError(
      Cat("oneDNN cannot express ", layout.ToString(), ": ", what, "; reorder it first"));
}

absl::StatusOr<Blocking> BlockingOf(const Layout& layout) {
  if (layout.rank() < 1 || layout.rank() > DNNL_MAX_NDIMS) {
    return absl::UnimplementedError(Cat("oneDNN takes ranks 1 to ", DNNL_MAX_NDIMS, ", and ",
                                        layout.ToString(), " has rank ", layout.rank()));
  }
  TFMT_ASSIGN_OR_RETURN(const DataType type, ToDataType(layout.dtype()));
  const IndexMap& map = layout.map();
  if (map.swizzle != nullptr) return CannotExpress(layout, "a swizzle");
  if (layout.is_encoded()) return CannotExpress(layout, "an encoding");
  const Dims padded = map.PaddedShape();
  const Dims strides = map.Strides();
  Blocking blocking = {type,
                       {map.shape.begin(), map.shape.end()},
                       {padded.begin(), padded.end()},
                       {strides.begin(), strides.end()}};
  for (int axis = 0; axis < map.rank(); ++axis) {
    if (map.windows[axis] != Window{}) return CannotExpress(layout, "a slice inside a block");
    if (strides[axis] >= 0) continue;
    if (padded[axis] > 1) return CannotExpress(layout, "a negative stride");
    blocking.strides[axis] = -strides[axis];
  }
  std::vector<Digit> inner;
  std::vector<bool> seen(map.rank());
  for (const Digit& digit : map.digits) {
    if (seen[digit.axis] && digit.size > 1) inner.push_back(digit);
    seen[digit.axis] = true;
  }
  for (const Digit& digit : inner) blocking.blocks.push_back({digit.axis, digit.size});
  int64_t stride = 1;
  for (auto digit = inner.rbegin(); digit != inner.rend(); stride *= digit++->size) {
    if (digit->stride != stride) return CannotExpress(layout, "blocks that are not innermost");
  }
  // Padding that no block calls for, as at the end of an image's row, is only a gap to oneDNN.
  const Dims block = blocking.BlockSizes();
  for (int axis = 0; axis < map.rank(); ++axis) {
    blocking.padded[axis] = RoundUp(map.shape[axis], block[axis]);
  }
  return blocking;
}

absl::StatusOr<Layout> LayoutOf(const Blocking& blocking) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, FromDataType(blocking.type));
  TFMT_RETURN_IF_ERROR(CheckShape(blocking.dims));
  const Dims block = blocking.BlockSizes();
  IndexMap map;
  map.shape.assign(blocking.dims.begin(), blocking.dims.end());
  map.windows.resize(block.size());
  map.offset = blocking.offset;
  for (int axis = 0; axis < map.rank(); ++axis) {
    const int64_t size = CeilDiv(blocking.padded[axis], block[axis]);
    map.digits.push_back({axis, size, blocking.strides[axis]});
  }
  std::stable_sort(map.digits.begin(), map.digits.end(), [](const Digit& a, const Digit& b) {
    return std::pair(a.stride, a.size > 1) > std::pair(b.stride, b.size > 1);
  });
  int64_t stride = std::accumulate(block.begin(), block.end(), int64_t{1}, std::multiplies());
  for (const Block& inner : blocking.blocks) {
    map.digits.push_back({inner.axis, inner.size, stride /= inner.size});
  }
  // A crop that ends inside a block has its parent's elements after it.
  const bool owns = map.PaddedShape() == DimSpan(blocking.padded);
  return Layout::FromMap(dtype, map, FormatOfTag(*TagOfDigits(map)), owns);
}

// oneDNN's size for the elements alone: the furthest that any axis reaches, in whole steps.
int64_t DataBytes(const Layout& layout) {
  int64_t elements = 1;
  for (const Digit& digit : layout.map().digits) {
    elements = std::max(elements, CappedProduct(digit.size, digit.stride));
  }
  return CeilBytes(elements, BitWidth(layout.dtype()));
}

absl::Status CheckCpu(const dnnl::engine& engine) {
  if (engine.get_kind() == dnnl::engine::kind::cpu) return absl::OkStatus();
  return absl::UnimplementedError("tensors are shared only with oneDNN's CPU engine");
}

}  // namespace

absl::StatusOr<Desc> ToDesc(const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(const Blocking wanted, BlockingOf(layout));
  return Catching([&]() -> absl::StatusOr<Desc> {
    const std::optional<Desc> desc = BuildDesc(wanted);
    const std::optional<Blocking> built = desc ? ReadBlocking(*desc) : std::nullopt;
    if (built && built->padded == wanted.padded) {
      TFMT_ASSIGN_OR_RETURN(const Layout read_back, LayoutOf(*built));
      if (SameAddresses(read_back.map(), layout.map(), layout.shape())) return *desc;
    }
    return CannotExpress(layout, "none of its tags has these blocks and strides");
  });
}

absl::StatusOr<Layout> FromDesc(const Desc& desc) {
  return Catching([&]() -> absl::StatusOr<Layout> {
    const std::optional<Blocking> blocking = desc.is_zero() ? std::nullopt : ReadBlocking(desc);
    if (!blocking) {
      return absl::UnimplementedError(
          "this oneDNN descriptor is empty, has the format 'any', or is opaque");
    }
    TFMT_ASSIGN_OR_RETURN(Layout layout, LayoutOf(*blocking));
    if (static_cast<int64_t>(desc.get_size()) > DataBytes(layout)) {
      return absl::UnimplementedError(Cat("this oneDNN descriptor has a compensation buffer after ",
                                          layout.ToString(), ", which no layout describes"));
    }
    return layout;
  });
}

absl::StatusOr<Memory> ToMemory(const Tensor& tensor, const dnnl::engine& engine, Copying copying) {
  const Layout& layout = tensor.layout();
  TFMT_RETURN_IF_ERROR(CheckHost(tensor.storage()));
  const bool odd_nibble = layout.offset() * BitWidth(layout.dtype()) % 8 != 0;
  const bool foreign_padding =
      !layout.owns_padding() && !layout.is_plain() && layout.padded_shape() != layout.shape();
  if (odd_nibble || foreign_padding) {
    if (copying == Copying::kNever) {
      return absl::FailedPreconditionError(Cat("oneDNN needs a copy of ", layout.ToString(),
                                               ", which shares blocks or bytes with ",
                                               "its neighbours"));
    }
    const Format format = layout.format() == Format::Mapped() ? Format() : layout.format();
    TFMT_ASSIGN_OR_RETURN(const Layout own, Layout::Create(layout.dtype(), layout.shape(), format));
    TFMT_ASSIGN_OR_RETURN(const Tensor copy, To(tensor, own));
    TFMT_ASSIGN_OR_RETURN(Memory memory, ToMemory(copy, engine));
    memory.copied = true;
    return memory;
  }
  TFMT_ASSIGN_OR_RETURN(const Desc desc, ToDesc(layout));
  return Catching([&]() -> absl::StatusOr<Memory> {
    TFMT_RETURN_IF_ERROR(CheckCpu(engine));
    return Memory{dnnl::memory(desc, engine, tensor.data()), tensor.storage()};
  });
}

absl::StatusOr<Tensor> FromMemory(const dnnl::memory& memory) {
  return Catching([&]() -> absl::StatusOr<Tensor> {
    TFMT_RETURN_IF_ERROR(CheckCpu(memory.get_engine()));
    TFMT_ASSIGN_OR_RETURN(const Layout layout, FromDesc(memory.get_desc()));
    return Tensor::Wrap(layout, Storage::Adopt(memory.get_data_handle(), layout.byte_range().second,
                                               [memory](void* /*data*/) {}));
  });
}

}  // namespace tfmt::onednn
