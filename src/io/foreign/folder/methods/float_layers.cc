// The layers whose codes are small floats. Several methods share them.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "io/foreign/folder/methods/method.h"

namespace tfmt {
namespace {

// Whether `scales` is the shape of one scale for each `block` of an array of the shape `codes`.
bool HasOneForEachBlock(DimSpan scales, DimSpan codes, Extents block) {
  const auto count = [](int64_t extent, int64_t size) {
    return size < 0 ? 1 : CeilDiv(extent, size);
  };
  const int64_t rows = count(codes.end()[-2], block.rows);
  const int64_t columns = count(codes.back(), block.columns);
  // Writers leave out the last axes if their extent is 1, and ModelOpt keeps those of a block.
  const auto trimmed = [](Dims shape) {
    while (!shape.empty() && shape.back() == 1) shape.pop_back();
    return shape;
  };
  const auto is_batch_of = [&](std::initializer_list<int64_t> matrix) {
    Dims shape(codes.begin(), codes.end() - 2);
    shape.insert(shape.end(), matrix);
    return trimmed(shape) == trimmed(Dims(scales.begin(), scales.end()));
  };
  return is_batch_of({rows, columns}) || is_batch_of({rows, 1, columns});
}

// The format has a scale for each matrix of a batch, where the file has one for all.
ArrayLoader RepeatedScale(const RawArrays& arrays, const std::string& scale, int64_t count) {
  return [load = arrays.Loader(scale), size = arrays.LayoutOf(scale)->size_bytes(),
          count]() -> absl::StatusOr<Storage> {
    TFMT_ASSIGN_OR_RETURN(const Storage one, load());
    TFMT_ASSIGN_OR_RETURN(Storage all, Storage::Allocate(count * size));
    for (int64_t i = 0; i < count; ++i) std::memcpy(all.data + i * size, one.data, size);
    return all;
  };
}

ArrayLoader InverseScale(const RawArrays& arrays, const std::string& name) {
  return [load = arrays.Loader(name), layout = arrays.LayoutOf(name),
          name]() -> absl::StatusOr<Storage> {
    TFMT_ASSIGN_OR_RETURN(const std::vector<float> stored, LoadFloats(load, *layout));
    const float inverse = 1 / stored[0];
    if (!std::isfinite(inverse))
      return Damaged("its scales cannot be divided by the ", double{stored[0]}, " in ",
                     Quoted(name));
    TFMT_ASSIGN_OR_RETURN(Storage result, Storage::Allocate(sizeof inverse));
    std::memcpy(result.data, &inverse, sizeof inverse);
    return result;
  };
}

absl::StatusOr<Dims> ShapeOfGroups(const RawArrays& arrays, const std::string& scales,
                                   int64_t group_size) {
  TFMT_ASSIGN_OR_RETURN(const Layout* layout, arrays.Get(scales, 1));
  Dims shape(layout->shape().begin(), layout->shape().end());
  shape.back() *= group_size;
  return shape;
}

}  // namespace

absl::StatusOr<Extents> ParseBlock(std::string_view json) {
  // Early versions of compressed-tensors wrote "128x128".
  const bool is_text = json.size() > 1 && json.starts_with('"');
  const std::vector<std::string_view> sizes =
      is_text ? SplitText(json.substr(1, json.size() - 2), 'x') : JsonItems(json);
  if (sizes.size() == 2) {
    const Extents block = {ParseInteger(sizes[0]).value_or(0), ParseInteger(sizes[1]).value_or(0)};
    if (std::min(block.rows, block.columns) > 0 &&
        std::max(block.rows, block.columns) <= kMaxElements) {
      return block;
    }
  }
  return Invalid("the size of a block must be two whole numbers, not ", Quoted(json));
}

bool IsFp8(DType dtype) {
  return IsFloat(dtype) && BitWidth(dtype) == 8 && dtype != DType::kF8E8M0;
}

absl::StatusOr<Layer> Fp8Layer(const RawArrays& arrays, const std::string& name,
                               const std::string& scale, absl::Span<const Extents> blocks,
                               bool exponents) {
  TFMT_ASSIGN_OR_RETURN(const Layout* codes, arrays.Get(name, 2));
  TFMT_ASSIGN_OR_RETURN(const Layout* scales, arrays.Get(scale));
  if (!IsFp8(codes->dtype())) return arrays.Misfit(name, "tfmt expects FP8");
  const DimSpan shape = codes->shape();
  const bool is_scalar = scales->element_count() == 1;
  const auto* block = std::find_if(blocks.begin(), blocks.end(), [&](Extents each) {
    return (each == kPerTensor && is_scalar) || HasOneForEachBlock(scales->shape(), shape, each);
  });
  if (block == blocks.end()) {
    return arrays.Misfit(scale, Cat("the scales of weights of the shape ", shape,
                                    " must have another shape, by all that describes them"));
  }
  const DType scale_dtype =
      exponents && scales->dtype() == DType::kU8 ? DType::kF8E8M0 : scales->dtype();
  Layer layer = {name,
                 "fp8_blocks",
                 {{"rows", Cat(block->rows)},
                  {"columns", Cat(block->columns)},
                  {"code_dtype", Cat(codes->dtype())},
                  {"scale_dtype", Cat(scale_dtype)}},
                 Dims(shape.begin(), shape.end()),
                 {name, scale}};
  const int64_t matrices = codes->element_count() / (shape.end()[-2] * shape.back());
  if (is_scalar && matrices > 1) layer.computed[1] = RepeatedScale(arrays, scale, matrices);
  return layer;
}

absl::StatusOr<Layer> Mxfp4Layer(const RawArrays& arrays, const std::string& name,
                                 const std::string& codes, const std::string& scales) {
  TFMT_ASSIGN_OR_RETURN(const Dims shape, ShapeOfGroups(arrays, scales, 32));
  return Layer{name, "mxfp4_planes", {}, shape, {codes, scales}};
}

absl::StatusOr<Layer> Nvfp4Layer(const RawArrays& arrays, const std::string& name,
                                 const std::string& codes, const std::string& global,
                                 bool divides) {
  TFMT_ASSIGN_OR_RETURN(const Dims shape, ShapeOfGroups(arrays, name + "_scale", 16));
  TFMT_ASSIGN_OR_RETURN(const Layout* factor, arrays.Get(global));
  if (shape.size() != 2) return arrays.Misfit(name + "_scale", "NVFP4 needs a matrix");
  if (factor->element_count() != 1) return arrays.Misfit(global, "NVFP4 needs one number");
  Layer layer = {name, "nvfp4_planes", {}, shape, {codes, name + "_scale", global}};
  if (divides) layer.computed[2] = InverseScale(arrays, global);
  return layer;
}

}  // namespace tfmt
