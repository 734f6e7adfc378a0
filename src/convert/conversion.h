// A conversion that is decided and checked, and so ready to be shown or written.

#ifndef TFMT_CONVERT_CONVERSION_H_
#define TFMT_CONVERT_CONVERSION_H_

#include <vector>

#include "convert/decide.h"
#include "io/foreign/export.h"

namespace tfmt {

class Conversion {
 public:
  // What happened to the input between its file and this conversion, as in a load with rules.
  struct History {
    bool lossy = false;
    std::map<std::string, std::string> old_names = {};  // As in ExportTarget.
  };

  // Makes every refusal that does not depend on values. `type` is that of `output`. If the
  // rules have a size, it finds the mix for that, unless that is given as `sized`.
  static absl::StatusOr<std::unique_ptr<Conversion>> Create(
      const Archive& given, const std::string& output, FileType type, const Rules& rules,
      const ConvertOptions& options, const History& history, const Mix* sized = nullptr);
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;

  absl::StatusOr<ConversionPlan> Plan() const;
  // Refuses the losses that depend on values, and then commits nothing.
  absl::StatusOr<Warnings> Write(const ProgressCallback& progress) const;

 private:
  Conversion(const Archive& input, bool requantize) : model_(input), requantize_(requantize) {}

  const Archive& input() const { return model_.archive(); }
  absl::Status CheckTensor(const Decision& decision, const StoredTensor& stored);
  absl::Status CheckOutput(bool lossy);
  std::vector<Export> Exports() const;
  absl::StatusOr<int64_t> ArchiveBytes() const;
  absl::Status WriteArchive(const ExportTarget& target) const;

  InputModel model_;
  bool requantize_;
  std::vector<Decision> decisions_;
  Warnings notes_;
  ExportTarget target_;
};

// The values of a decision, ready to be reordered into its layouts. Refuses what they would lose.
absl::StatusOr<Tensor> CheckedValues(const Archive& input, const Decision& decision,
                                     bool requantize, const AllowedLosses& allow);

// The scales for a decision that quantizes. Refuses scales that underflow.
absl::StatusOr<Quantization> CheckedQuantization(const Tensor& values, const Decision& decision,
                                                 const AllowedLosses& allow);

}  // namespace tfmt

#endif  // TFMT_CONVERT_CONVERSION_H_
