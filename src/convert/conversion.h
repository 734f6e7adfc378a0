// A conversion that is decided and checked, and so ready to be shown or written.

#ifndef TFMT_CONVERT_CONVERSION_H_
#define TFMT_CONVERT_CONVERSION_H_

#include <vector>

#include "convert/decide.h"
#include "convert/decision_feed.h"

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
  // The decisions and the target as bytes, for a worker that has opened the same input as `given`.
  absl::StatusOr<std::string> Encode(const Archive& given) const;
  static absl::StatusOr<std::unique_ptr<Conversion>> Decode(const Archive& given,
                                                            const Source& bytes);
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;

  absl::StatusOr<ConversionPlan> Plan() const;
  // Refuses the losses that depend on values, and then commits nothing.
  absl::StatusOr<Warnings> Write(const ProgressCallback& progress,
                                 PartExecutor* executor = nullptr) const;
  // Fixes every offset, and writes nothing. The result refers to this conversion.
  absl::StatusOr<std::unique_ptr<PlannedSave>> PlanSave(const ExportTarget& target) const;

  const Archive& input() const { return model_.archive(); }
  const ExportTarget& target() const { return target_; }

 private:
  Conversion(const Archive& input, bool requantize) : model_(input), requantize_(requantize) {}

  absl::Status CheckTensor(const Decision& decision, const StoredTensor& stored);
  absl::Status CheckOutput(bool lossy);
  std::vector<Export> Exports() const;
  absl::Status StreamArchive(const ExportTarget& target) const;

  InputModel model_;
  bool requantize_;
  std::vector<Decision> decisions_;
  std::vector<Decision> unarranged_;  // As in Decisions.
  Warnings notes_;
  ExportTarget target_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_CONVERSION_H_
