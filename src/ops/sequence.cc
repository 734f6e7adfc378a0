#include "ops/sequence.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "tfmt/expr.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// The axes of a batch's tensor that come before the features.
Dims LeadingShape(const SequenceBatch& batch, SequenceOrder order, int64_t time_steps) {
  if (order == SequenceOrder::kPacked) {
    return {std::accumulate(batch.lengths.begin(), batch.lengths.end(), int64_t{0})};
  }
  Dims shape = {std::ssize(batch.lengths) / batch.beams.value_or(1)};
  if (batch.beams) shape.push_back(*batch.beams);
  shape.insert(order == SequenceOrder::kTimeMajor ? shape.begin() : shape.end(), time_steps);
  return shape;
}

int64_t Longest(const SequenceBatch& batch) {
  return batch.lengths.empty() ? 0 : *std::max_element(batch.lengths.begin(), batch.lengths.end());
}

// Checks the batch against its tensor, and returns its number of time steps.
absl::StatusOr<int64_t> CheckBatch(const SequenceBatch& batch) {
  if (batch.beams && (*batch.beams < 1 || std::ssize(batch.lengths) % *batch.beams != 0)) {
    return Invalid(batch.lengths.size(), " lengths are not a multiple of the ", *batch.beams,
                   " beams");
  }
  int64_t total = 0;
  for (const int64_t length : batch.lengths) {
    if (length < 0 || !InLimit(length) || !InLimit(total += length)) {
      return Invalid("a sequence cannot have length ", length);
    }
  }
  const DimSpan shape = batch.data.shape();
  const size_t time_axis = batch.order == SequenceOrder::kTimeMajor ? 0 : batch.beams ? 2 : 1;
  const bool padded = batch.order != SequenceOrder::kPacked && time_axis < shape.size();
  const int64_t time_steps = std::max(padded ? shape[time_axis] : 0, Longest(batch));
  const Dims leading = LeadingShape(batch, batch.order, time_steps);
  if (shape.subspan(0, leading.size()) == leading) return time_steps;
  return Invalid("these lengths need a shape that starts with ", leading, ", not ", shape);
}

// Reads a batch's tensor one sequence at a time.
class SequenceViews {
 public:
  SequenceViews(const SequenceBatch& batch, Tensor data) : batch_(batch), data_(std::move(data)) {}

  // Steps [begin, end) of sequence `index`. If the batch is packed they start at `row`, and lie
  // `stride` rows apart.
  absl::StatusOr<Tensor> Steps(int64_t index, int64_t begin, int64_t end, int64_t row,
                               int64_t stride) const {
    if (batch_.order == SequenceOrder::kPacked) {
      return Slice(data_, 0, row, row + (end - begin - 1) * stride + 1, stride);
    }
    const int axis = batch_.order == SequenceOrder::kTimeMajor ? 1 : 0;
    TFMT_ASSIGN_OR_RETURN(Tensor one, Select(data_, axis, index / batch_.beams.value_or(1)));
    if (batch_.beams) {
      TFMT_ASSIGN_OR_RETURN(one, Select(one, axis, index % *batch_.beams));
    }
    return Slice(one, 0, begin, end);
  }

 private:
  const SequenceBatch& batch_;
  Tensor data_;
};

// `to`, whose leading axes differ in number from those of `from`, with the quantization of `from`.
absl::StatusOr<Tensor> WithTrailingQuantization(const Tensor& from, int leading, const Tensor& to) {
  if (from.quantization() == nullptr) return to;
  Quantization quantization = *from.quantization();
  for (int axis = 0; axis < leading; ++axis) {
    if (quantization.scales.shape()[0] != 1) {
      return Invalid("scales that vary with time or sequence cannot be kept; dequantize first");
    }
    TFMT_ASSIGN_OR_RETURN(quantization.scales, Select(quantization.scales, 0, 0));
    if (quantization.zero_points) {
      TFMT_ASSIGN_OR_RETURN(quantization.zero_points, Select(*quantization.zero_points, 0, 0));
    }
  }
  if (quantization.groups && quantization.groups->axis < leading) quantization.groups.reset();
  if (quantization.groups) quantization.groups->axis += to.rank() - from.rank();
  return to.WithQuantization(quantization);
}

std::vector<int64_t> LongestFirst(const std::vector<int64_t>& lengths) {
  std::vector<int64_t> indices(lengths.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::stable_sort(indices.begin(), indices.end(),
                   [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  return indices;
}

absl::Status CopySequences(const SequenceBatch& from, const SequenceBatch& to) {
  const SequenceViews source(from, from.data.WithoutQuantization());
  const SequenceViews destination(to, to.data.WithoutQuantization());
  const bool packed = from.order == SequenceOrder::kPacked || to.order == SequenceOrder::kPacked;
  const std::vector<int64_t> sorted = LongestFirst(from.lengths);
  // Between two lengths the same sequences go on, so in a packed tensor each has a constant stride.
  int64_t begin = 0;
  int64_t row = 0;
  for (int64_t going = std::ssize(sorted); going > 0; --going) {
    const int64_t end = from.lengths[sorted[going - 1]];
    if (!packed) begin = 0;
    for (int64_t rank = packed ? 0 : going - 1; rank < going && begin < end; ++rank) {
      const int64_t index = sorted[rank];
      TFMT_ASSIGN_OR_RETURN(const Tensor a, source.Steps(index, begin, end, row + rank, going));
      TFMT_ASSIGN_OR_RETURN(const Tensor b,
                            destination.Steps(index, begin, end, row + rank, going));
      TFMT_RETURN_IF_ERROR(Reorder(a, b));
    }
    row += (end - begin) * going;
    begin = end;
  }
  return absl::OkStatus();
}

absl::StatusOr<SequenceBatch> Convert(const SequenceBatch& batch, SequenceOrder order,
                                      std::optional<int64_t> time_steps) {
  TFMT_ASSIGN_OR_RETURN(const int64_t own_steps, CheckBatch(batch));
  if (time_steps && *time_steps < Longest(batch)) {
    return Invalid(*time_steps, " time steps cannot hold a sequence of length ", Longest(batch));
  }
  const auto leading = static_cast<int>(LeadingShape(batch, batch.order, own_steps).size());
  Dims shape = LeadingShape(batch, order, time_steps.value_or(own_steps));
  shape.insert(shape.end(), batch.data.shape().begin() + leading, batch.data.shape().end());
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(batch.data.dtype(), shape));
  TFMT_ASSIGN_OR_RETURN(Tensor data, Tensor::Empty(layout));
  TFMT_ASSIGN_OR_RETURN(data, WithTrailingQuantization(batch.data, leading, data));
  if (order != SequenceOrder::kPacked) TFMT_RETURN_IF_ERROR(Fill(data, batch.padding_value));
  SequenceBatch result = {std::move(data), order, batch.lengths, batch.beams, batch.padding_value};
  TFMT_RETURN_IF_ERROR(CopySequences(batch, result));
  return result;
}

}  // namespace

absl::Status CheckSequences(const SequenceBatch& batch) { return CheckBatch(batch).status(); }

absl::StatusOr<SequenceBatch> ConvertSequences(const SequenceBatch& batch, SequenceOrder order,
                                               std::optional<int64_t> time_steps) {
  return Within("ConvertSequences", Convert(batch, order, time_steps));
}

absl::StatusOr<PackingOrder> GetPackingOrder(const SequenceBatch& batch) {
  TFMT_RETURN_IF_ERROR(Within("GetPackingOrder", CheckBatch(batch).status()));
  PackingOrder order = {{}, LongestFirst(batch.lengths)};
  for (int64_t going = std::ssize(batch.lengths); going > 0; --going) {
    order.batch_sizes.resize(batch.lengths[order.sorted_indices[going - 1]], going);
  }
  return order;
}

}  // namespace tfmt
