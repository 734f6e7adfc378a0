#include "io/foreign/folder/arrays.h"

#include "base/status.h"
#include "encoding/placement.h"
#include "io/foreign/export_jobs.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/output_layers.h"
#include "io/foreign/folder/plane_jobs.h"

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

}  // namespace

FolderArrays::FolderArrays(const ExportTarget& target, const std::vector<Export>& tensors,
                           std::string method)
    : target_(target),
      writes_originals_(KeepsInputQuantization(target, tensors)),
      method_(std::move(method)) {}

void FolderArrays::Add(const Export& tensor, std::vector<Export>& arrays) const {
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
    const auto load = [&original]() -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(const Storage bytes, original.load());
      return Tensor::Wrap(*original.layout, bytes);
    };
    arrays.push_back({std::move(name), *original.layout, load});
  }
}

void FolderArrays::AddPlanes(const Export& tensor, std::vector<Export>& arrays) const {
  const std::string stem = Cat(ModuleNameOf(tensor.name), ".");
  const PlanePlacement& placement = *tensor.layout.map().placement;
  for (int plane = 0; plane < std::ssize(placement.planes); ++plane) {
    const Encoding::Plane& own = placement.encoding().planes[plane];
    PlaneArray array = {stem + own.name, own.dtype, placement.PlaneShape(plane)};
    AdaptToMethod(method_, tensor, own.name, array);
    // One job writes all planes, so they have no `load`.
    arrays.push_back({array.name, *Layout::Create(array.dtype, array.shape), {}});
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

void FolderArrays::AddJobs(const Export& tensor, absl::Span<const Export> arrays,
                           absl::Span<const int64_t> offsets, Blueprint& blueprint) const {
  if (!tensor.layout.is_encoded()) return AddArrayJobs(arrays[0], {offsets[0]}, blueprint);
  if (writes_originals_) {
    const auto copy = [=, &tensor](JobOutput& output) -> absl::Status {
      TFMT_RETURN_IF_ERROR(tensor.load().status());  // Loading a tensor checks it.
      for (size_t i = 0; i < arrays.size(); ++i) {
        TFMT_ASSIGN_OR_RETURN(Slabs slabs, arrays[i].Open());
        TFMT_RETURN_IF_ERROR(WriteArray(std::move(slabs), {offsets[i]}, output));
      }
      return absl::OkStatus();
    };
    int64_t bytes = 0;
    for (const Export& array : arrays) bytes += array.layout.size_bytes();
    return AddJobFor(tensor, {}, bytes, Cat("originals ", offsets), copy, blueprint);
  }
  const size_t planes = tensor.layout.map().placement->planes.size();
  AddPlaneJobs(tensor, offsets.first(planes), blueprint);
  for (size_t i = planes; i < arrays.size(); ++i) AddArrayJobs(arrays[i], {offsets[i]}, blueprint);
}

}  // namespace tfmt
