// Conversions whose parts are written by other processes, for the Python bindings.
//
// The decisions are put into OUT.partial. A worker opens the same input, and plans the same parts
// from them, which the fingerprint of its blueprint proves. No tensor passes between the processes.

#ifndef TFMT_CONVERT_WORKERS_H_
#define TFMT_CONVERT_WORKERS_H_

#include <memory>
#include <string>
#include <vector>

#include "io/draft/draft.h"
#include "tfmt/convert.h"

namespace tfmt {

class Conversion;
struct PlannedSave;

// As Convert, but `executor` has the parts written.
absl::StatusOr<Warnings> ConvertWith(PartExecutor& executor, const Archive& input,
                                     const std::string& output, const Rules& rules,
                                     const ConvertOptions& options);

// One worker's side of such a conversion. Many threads may use it.
class ConversionWorker {
 public:
  // The folder and the fingerprint are those that the executor was given.
  static absl::StatusOr<ConversionWorker> Create(const Archive& input, const std::string& folder,
                                                 const std::string& fingerprint);

  // Returns a report for the executor to pass on.
  absl::StatusOr<std::string> Write(const std::string& folder,
                                    const std::vector<size_t>& parts) const;

 private:
  std::shared_ptr<const Conversion> conversion_;
  std::shared_ptr<const PlannedSave> save_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_WORKERS_H_
