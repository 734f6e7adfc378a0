// Finding the importance of each tensor's columns.

#ifndef TFMT_CONVERT_MIXES_WEIGHING_H_
#define TFMT_CONVERT_MIXES_WEIGHING_H_

#include "convert/decision.h"
#include "convert/input_model.h"
#include "convert/mixes/imatrix_file.h"
#include "tfmt/convert.h"

namespace tfmt {

// The values as f32 in new row-major memory, and the numbers of such a tensor.
absl::StatusOr<Tensor> CopyAsFloats(const Tensor& values);
absl::Span<float> NumbersOf(const Tensor& floats);

class Weighing {
 public:
  // `model` must outlive the result.
  static absl::StatusOr<Weighing> Create(const InputModel& model,
                                         const std::optional<std::string>& imatrix);

  const InputModel& model() const { return *model_; }
  const std::optional<ImatrixFile>& file() const { return file_; }

  // Null if the file has nothing for the tensor of this name.
  const ImatrixFile::Entry* EntryOf(std::string_view name) const;
  // That entry's part for the tensor, as f32 (matrices, columns). Refuses an entry of another
  // length, or with numbers that are no importance.
  absl::StatusOr<std::optional<Tensor>> Measured(std::string_view name, DimSpan shape) const;

  // Whether the tensor gives the logits, as a tied embedding does too.
  bool IsOutputLayer(std::string_view name) const;
  // For the output layer, which importance matrices usually lack, an estimate of the mean squares
  // of its inputs, in new memory. Nothing for any other tensor.
  std::optional<Tensor> Inferred(std::string_view name, DimSpan shape) const;

  // The importance with which the tensor is quantized to `encoding`, if any.
  absl::StatusOr<std::optional<Tensor>> ImportanceOf(std::string_view name, DimSpan shape,
                                                     Format encoding) const;

  // The error for a file that has none of the tensors, of which `example` is one.
  absl::Status FitsNothing(std::string_view example) const;

  // Gives each decision that quantizes to an encoding its importance, and counts in a note those
  // that the file lacks. Returns whether the file is used.
  absl::StatusOr<bool> Apply(const Rules& rules, std::vector<Decision>& decisions,
                             Warnings& notes) const;

 private:
  explicit Weighing(const InputModel& model) : model_(&model) {}

  const InputModel* model_;
  std::optional<ImatrixFile> file_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_WEIGHING_H_
