#include "io/foreign/folder/arrays.h"

#include <algorithm>

#include "core/encoding/placement.h"
#include "core/status.h"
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

}  // namespace

void FolderArrays::Add(const Export& tensor, std::vector<Export>& arrays) {
  if (!tensor.layout.is_encoded()) return arrays.push_back(tensor);
  const std::string stem = tensor.name.substr(0, tensor.name.rfind('.') + 1);
  const PlanePlacement& placement = *tensor.layout.map().placement;
  for (int plane = 0; plane < std::ssize(placement.planes); ++plane) {
    const Encoding::Plane& own = placement.encoding().planes[plane];
    Dims shape = placement.PlaneShape(plane);
    if (own.name == "g_idx") shape = {shape.back()};
    const Layout layout = *Layout::Create(own.dtype, shape);
    arrays.push_back({stem + own.name, layout, [=, this, &tensor]() -> absl::StatusOr<Tensor> {
                        if (plane == 0) TFMT_RETURN_IF_ERROR(Encode(tensor));
                        TFMT_ASSIGN_OR_RETURN(const Tensor array, GetPlane(*encoded_, own.name));
                        return Reshape(array, shape);
                      }});
  }
  const DimSpan shape = tensor.layout.shape();
  const FormatParams params = tensor.layout.format()->params();
  if (method_ == "compressed_tensors") {
    arrays.push_back(ExportOfNumbers<int64_t>(stem + "weight_shape", DType::kS64, 2,
                                              [=](int64_t axis) { return shape[axis]; }));
  } else if (method_ == "gptq" && !params.contains("act_order")) {
    const int64_t size = *ParseInteger(params.at("group_size"));
    arrays.push_back(ExportOfNumbers<int32_t>(
        stem + "g_idx", DType::kS32, shape[1],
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
  if (method_ != "gptq" || !centered_) return absl::OkStatus();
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
