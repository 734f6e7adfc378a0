// The index of a .tfmt output, and the jobs that write its payloads, from the decisions alone.

#ifndef TFMT_CONVERT_ARCHIVE_PLAN_H_
#define TFMT_CONVERT_ARCHIVE_PLAN_H_

#include <memory>
#include <vector>

#include "convert/decision.h"
#include "io/catalog.h"
#include "io/foreign/export.h"

namespace tfmt {

// The layouts of the scales and zero points that the output's tensor has.
absl::StatusOr<std::vector<Layout>> OutputParameters(const Catalog::Entry& entry,
                                                     const Decision& decision);

// The size of the archive as one file.
absl::StatusOr<int64_t> ArchiveBytes(const Archive& input, const std::vector<Decision>& decisions,
                                     bool requantize, const ExportTarget& target);

// `tensors` has an Export for each decision that is not left out. The decisions and the input must
// outlive the result.
absl::StatusOr<std::unique_ptr<PlannedSave>> PlanArchive(const Archive& input,
                                                         const std::vector<Decision>& decisions,
                                                         bool requantize,
                                                         const ExportTarget& target,
                                                         std::vector<Export> tensors);

}  // namespace tfmt

#endif  // TFMT_CONVERT_ARCHIVE_PLAN_H_
