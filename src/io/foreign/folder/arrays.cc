#include "io/foreign/folder/arrays.h"

#include <algorithm>

#include "base/status.h"
#include "encoding/placement.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/output_layers.h"
#include "tfmt/encoding.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

template <typename T>
Export ExportOfNumbers(std::string name, DType dtype, int64_t count,
                       std::function<T(int64_t)> number) {
  const Layout layout = *Layout::Create(dtype, {count});
  return {std::move(name), layout, [=]() -> absl::StatusOr<Tensor> {
            TFMT_ASSIGN_OR_RETURN(Tensor array, Tensor::Zeros(layout));
            for (int64_t i = 0; i < count; ++i)
              reinterpret_cast<T*>(array.storage().data)[i] = number(i);
            return array;
          }};
}

// The array in which a method stores one plane of a tensor.
struct PlaneArray {
  std::string name;
  DType dtype;
  Dims shape;
};

// Most arrays are named and shaped as their planes are. `array` starts so.
void AdaptToMethod(const std::string& method, const Export& tensor, const std::string& plane,
                   PlaneArray& array) {
  const Format format = tensor.layout.format();
  const std::string module(ModuleNameOf(tensor.name));
  const DimSpan shape = tensor.layout.shape();
  if (plane == "g_idx") array.shape = {array.shape.back()};
  if (format->kind() == "fp8_blocks") {
    const char* suffix = method == "fp8" ? "_scale_inv" : "_scale";
    array.name = tensor.name + (plane == "weight" ? "" : suffix);
    if (plane != "weight" && FormatParam(format, "rows") == "-1") array.shape = {1};
  } else if (format->kind() == "mxfp4_planes") {
    const bool is_codes = plane == "blocks";
    array.shape.assign(shape.begin(), shape.end());
    array.shape.back() /= 32;
    if (method == "mxfp4") {
      array.name = Cat(module, "_", plane);
      if (is_codes) array.shape.push_back(16);
    } else if (method == "compressed_tensors") {
      array.name = tensor.name + (is_codes ? "_packed" : "_scale");
      if (is_codes) array.shape.back() *= 16;
    } else if (is_codes) {
      array = {tensor.name, DType::kU32, array.shape};
      array.shape.back() *= 4;
    }
  }
}

// A plane as an array of the same size, whose dtype may be wider.
absl::StatusOr<Tensor> PlaneAs(const Tensor& encoded, const std::string& name,
                               const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(const Tensor plane, GetPlane(encoded, name));
  if (plane.layout().dtype() == layout.dtype()) return Reshape(plane, layout.shape());
  TFMT_ASSIGN_OR_RETURN(const Tensor bytes, Copy(plane));
  return Tensor::Wrap(layout, bytes.storage());
}

}  // namespace

FolderArrays::FolderArrays(const ExportTarget& target, const std::vector<Export>& tensors,
                           std::string method)
    : target_(target),
      writes_originals_(KeepsInputQuantization(target, tensors)),
      method_(std::move(method)) {}

void FolderArrays::Add(const Export& tensor, std::vector<Export>& arrays) {
  if (!tensor.layout.is_encoded()) return arrays.push_back(tensor);
  if (writes_originals_) return AddOriginals(tensor, arrays);
  AddPlanes(tensor, arrays);
}

void FolderArrays::AddOriginals(const Export& tensor, std::vector<Export>& arrays) const {
  const std::string& old_name = InputNameOf(target_, tensor);
  const std::string_view old_module = ModuleNameOf(old_name);
  const std::vector<OriginalArray>& originals =
      target_.source_folder->original_arrays->at(old_name);
  for (const OriginalArray& original : originals) {
    std::string name = original.name;
    if (name.starts_with(old_module)) name.replace(0, old_module.size(), ModuleNameOf(tensor.name));
    const auto load = [&tensor, &original,
                       is_first = &original == &originals[0]]() -> absl::StatusOr<Tensor> {
      // Loading a tensor checks it, and lets the input release the memory of the one before.
      if (is_first) TFMT_RETURN_IF_ERROR(tensor.load().status());
      TFMT_ASSIGN_OR_RETURN(const Storage bytes, original.load());
      return Tensor::Wrap(*original.layout, bytes);
    };
    arrays.push_back({std::move(name), *original.layout, load});
  }
}

void FolderArrays::AddPlanes(const Export& tensor, std::vector<Export>& arrays) {
  const std::string stem = Cat(ModuleNameOf(tensor.name), ".");
  const PlanePlacement& placement = *tensor.layout.map().placement;
  for (int plane = 0; plane < std::ssize(placement.planes); ++plane) {
    const Encoding::Plane& own = placement.encoding().planes[plane];
    PlaneArray array = {stem + own.name, own.dtype, placement.PlaneShape(plane)};
    AdaptToMethod(method_, tensor, own.name, array);
    const Layout layout = *Layout::Create(array.dtype, array.shape);
    arrays.push_back({array.name, layout, [=, this, &tensor]() -> absl::StatusOr<Tensor> {
                        if (plane == 0) TFMT_RETURN_IF_ERROR(Encode(tensor));
                        return PlaneAs(*encoded_, own.name, layout);
                      }});
  }
  const DimSpan shape = tensor.layout.shape();
  const FormatParams params = tensor.layout.format()->params();
  const std::string kind = tensor.layout.format()->kind();
  if (kind == "compressed_tensors") {
    arrays.push_back(ExportOfNumbers<int64_t>(stem + "weight_shape", DType::kS64, 2,
                                              [=](int64_t axis) { return shape[axis]; }));
  } else if (kind == "gptq" && !params.contains("act_order")) {
    const int64_t size = *ParseInteger(params.at("group_size"));
    arrays.push_back(ExportOfNumbers<int32_t>(
        stem + "g_idx", DType::kS32, shape.back(),
        [=](int64_t i) { return static_cast<int32_t>(size > 0 ? i / size : 0); }));
  }
}

absl::Status FolderArrays::Encode(const Export& tensor) {
  encoded_.reset();
  TFMT_ASSIGN_OR_RETURN(const Tensor values, tensor.load());
  const bool lies =
      values.format() == tensor.layout.format() && IsWholeTensor(values.layout().map());
  TFMT_ASSIGN_OR_RETURN(encoded_,
                        Within(Cat("tensor ", Quoted(tensor.name)),
                               lies ? absl::StatusOr<Tensor>(values) : To(values, tensor.layout)));
  if (tensor.layout.format()->kind() != "gptq" || !centered_) return absl::OkStatus();
  const FormatParams params = tensor.layout.format()->params();
  // Version 1 stores each zero less 1.
  const int middle =
      (1 << (*ParseInteger(params.at("bits")) - 1)) - (params.contains("version") ? 0 : 1);
  TFMT_ASSIGN_OR_RETURN(const Tensor field, GetField(*encoded_, "z"));
  TFMT_ASSIGN_OR_RETURN(const Tensor zeros, To(field, Format(), DType::kU8));
  const auto* first = static_cast<const uint8_t*>(static_cast<const void*>(zeros.data()));
  centered_ = std::all_of(first, first + zeros.layout().element_count(),
                          [&](uint8_t zero) { return zero == middle; });
  return absl::OkStatus();
}

}  // namespace tfmt
