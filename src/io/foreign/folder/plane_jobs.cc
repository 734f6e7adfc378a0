#include "io/foreign/folder/plane_jobs.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "io/foreign/export_jobs.h"
#include "io/values/blocks.h"
#include "ops/reorder.h"
#include "tfmt/encoding.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

absl::StatusOr<bool> HasCenteredZeros(const Tensor& encoded) {
  if (encoded.format()->kind() != "gptq") return true;
  const FormatParams params = encoded.format()->params();
  // Version 1 stores each zero less 1.
  const int middle =
      (1 << (*ParseInteger(params.at("bits")) - 1)) - (params.contains("version") ? 0 : 1);
  TFMT_ASSIGN_OR_RETURN(const Tensor field, GetField(encoded, "z"));
  TFMT_ASSIGN_OR_RETURN(const Tensor zeros, To(field, Format(), DType::kU8));
  const auto* first = static_cast<const uint8_t*>(static_cast<const void*>(zeros.data()));
  return std::all_of(first, first + zeros.layout().element_count(),
                     [&](uint8_t zero) { return zero == middle; });
}

// The fewest columns that lie together in each plane, or 0 if none do.
int64_t ContiguousColumns(const Layout& layout) {
  const Encoding& encoding = layout.map().placement->encoding();
  const auto is_cut = [&](const Encoding::Tile& tile) {
    return !encoding.planes[tile.plane].by_rows() && tile.size.rows != kWholeAxis &&
           tile.size.columns != kWholeAxis;
  };
  const bool can = layout.rank() == 2 && !encoding.flat && encoding.axes.empty() &&
                   layout.map().placement->FillsUnits() &&
                   encoding.tiles.size() == encoding.planes.size() &&
                   std::ranges::all_of(encoding.tiles, is_cut);
  return can ? encoding.unit.columns : 0;
}

struct PlaneWriter {
  // Writes `values`, which are the tensor from the index `first` of `axis` on.
  absl::Status WritePiece(const Tensor& values, int axis, int64_t first, JobOutput& output) const {
    const Layout& whole = tensor.layout;
    const bool lies = values.format() == whole.format() && IsWholeTensor(values.layout().map());
    TFMT_ASSIGN_OR_RETURN(const Layout own,
                          Layout::Create(DType::kF32, values.shape(), whole.format()));
    TFMT_ASSIGN_OR_RETURN(const Tensor encoded,
                          lies ? absl::StatusOr<Tensor>(values) : To(values, own));
    TFMT_ASSIGN_OR_RETURN(const bool centered, HasCenteredZeros(encoded));
    if (!centered) output.Note(1);
    const PlanePlacement& placement = *encoded.layout().map().placement;
    for (int plane = 0; plane < std::ssize(offsets); ++plane) {
      const int64_t extent = whole.shape()[axis];
      const int64_t common = std::gcd(first, extent);
      const int64_t start =
          whole.map().placement->PlaneBytes(plane) / (extent / common) * (first / common);
      TFMT_RETURN_IF_ERROR(output.Write(offsets[plane] + start,
                                        encoded.storage().data + placement.planes[plane].offset,
                                        placement.PlaneBytes(plane)));
    }
    return absl::OkStatus();
  }

  absl::Status WriteWhole(const Tensor& values, JobOutput& output) const {
    const Layout& layout = tensor.layout;
    const bool has_codes = values.layout().is_encoded() || values.quantization() != nullptr;
    const int64_t columns = has_codes ? 0 : ContiguousColumns(layout);
    const int axis = columns > 0 ? 1 : 0;
    const int64_t unit =
        columns > 0 ? columns : std::lcm(ContiguousRows(layout), SeparableRows(values.layout()));
    const int64_t extent = layout.shape()[axis];
    if (unit == 0 || extent % unit != 0 || layout.size_bytes() <= PartBytes())
      return WithinTensor(tensor, {}, WritePiece(values, 0, 0, output));
    const int64_t step = unit * CeilDiv(extent / unit, CeilDiv(layout.size_bytes(), PartBytes()));
    for (int64_t first = 0; first < extent; first += step) {
      TFMT_ASSIGN_OR_RETURN(const Tensor piece, Slice(values, axis, first, first + step));
      absl::Status status = WritePiece(AtItsFirstByte(piece), axis, first, output);
      if (!status.ok() && first > 0 && SystemErrorNumber(status) == 0)
        status = Within(Cat("counting from ", axis == 0 ? "row " : "column ", first), status);
      TFMT_RETURN_IF_ERROR(WithinTensor(tensor, {}, status));
    }
    return absl::OkStatus();
  }

  const Export& tensor;
  absl::Span<const int64_t> offsets;
};

}  // namespace

void AddPlaneJobs(const Export& tensor, absl::Span<const int64_t> offsets, Blueprint& blueprint) {
  if (tensor.layout.element_count() == 0) return;
  const PlaneWriter writer = {tensor, offsets};
  const int64_t bytes = tensor.layout.size_bytes();
  const std::vector<Rows> bands = BandsOf(tensor);
  for (const Rows rows : bands) {
    const auto run = [writer, rows](JobOutput& output) -> absl::Status {
      TFMT_ASSIGN_OR_RETURN(const Tensor values, writer.tensor.feed->Load(rows));
      return WithinTensor(writer.tensor, rows, writer.WritePiece(values, 0, rows.first, output));
    };
    AddJobFor(tensor, rows, bytes / tensor.layout.shape()[0] * rows.count, Cat(offsets, rows.first),
              run, blueprint);
  }
  if (!bands.empty()) return;
  const auto run = [writer](JobOutput& output) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const Tensor values, writer.tensor.load());
    return writer.WriteWhole(values, output);
  };
  AddJobFor(tensor, {}, bytes, Cat(offsets), run, blueprint);
}

}  // namespace tfmt
