// Finding the importance of each tensor's columns.

#ifndef TFMT_CONVERT_MIXES_WEIGHING_H_
#define TFMT_CONVERT_MIXES_WEIGHING_H_

#include "convert/decision.h"
#include "convert/input_model.h"
#include "convert/mixes/imatrix_file.h"
#include "tfmt/convert.h"

namespace tfmt {

class Weighing {
 public:
  // `model` must outlive the result.
  static absl::StatusOr<Weighing> Create(const InputModel& model,
                                         const std::optional<std::string>& imatrix);

  const std::optional<ImatrixFile>& file() const { return file_; }

  // What the file has for the tensor of this name and shape, as f32 (matrices, columns). Refuses an
  // entry of another length, or with numbers that are no importance.
  absl::StatusOr<std::optional<Tensor>> Measured(std::string_view name, DimSpan shape) const;
  // An estimate for the output layer, which importance matrices usually lack. Its inputs come from
  // a norm, so their sizes follow that norm's gains. Nothing for any other tensor.
  std::optional<Tensor> Inferred(std::string_view name, DimSpan shape) const;

  // The error for a file that has none of the tensors, of which `example` is one.
  absl::Status FitsNothing(std::string_view example) const;

  // Gives each decision that quantizes to an encoding its importance, and counts in a note those
  // that the file lacks.
  absl::Status Apply(bool requantize, std::vector<Decision>& decisions, Warnings& notes) const;

 private:
  explicit Weighing(const InputModel& model) : model_(&model) {}

  const InputModel* model_;
  std::optional<ImatrixFile> file_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_WEIGHING_H_
