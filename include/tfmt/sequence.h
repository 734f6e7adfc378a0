// Batches of sequences of different lengths, as RNNs and decoders take them. Safe to call from many
// threads.

#ifndef TFMT_SEQUENCE_H_
#define TFMT_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// The leading axes of a batch's tensor. Any others follow them, and any format serves.
enum class SequenceOrder {
  kBatchMajor,  // (batch, [beam,] time, ...), padded.
  kTimeMajor,   // (time, batch, [beam,] ...), padded.
  // (step, ...), with no padding: step 0 of all sequences, then step 1 of those that have one, and
  // so on. Within a step, longer sequences come first, and equal ones in batch order. This is the
  // order of PyTorch's PackedSequence.
  kPacked,
};

struct SequenceBatch {
  Tensor data;
  SequenceOrder order = SequenceOrder::kBatchMajor;
  // One per sequence; with beams, batch * beams of them, the beam changing fastest. 0 is allowed.
  std::vector<int64_t> lengths = {};
  std::optional<int64_t> beams = {};
  // Written after the end of each sequence. What an input holds there is ignored.
  double padding_value = 0;
};

// The batch in `order`, in a new row-major tensor. A padded result has `time_steps` steps: by
// default as many as a padded input has, or as the longest sequence of a packed one. Quantization
// per tensor or along the trailing axes is kept.
absl::StatusOr<SequenceBatch> ConvertSequences(const SequenceBatch& batch, SequenceOrder order,
                                               std::optional<int64_t> time_steps = {});

// PackedSequence's `batch_sizes` and `sorted_indices`.
struct PackingOrder {
  std::vector<int64_t> batch_sizes;     // How many sequences have each step.
  std::vector<int64_t> sorted_indices;  // The sequences, longest first.
};
absl::StatusOr<PackingOrder> GetPackingOrder(const SequenceBatch& batch);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_SEQUENCE_H_
