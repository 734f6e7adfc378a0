// The public ways into a conversion. Each makes an archive of its input.

#include "convert/conversion.h"
#include "convert/output.h"
#include "io/archive/file_type.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"

namespace tfmt {

absl::StatusOr<Warnings> Convert(const Archive& input, const std::string& output,
                                 const Rules& rules, const ConvertOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, StrictOutputType(output));
  return WithWatchedInputs({&input}, [&]() -> absl::StatusOr<Warnings> {
    TFMT_ASSIGN_OR_RETURN(const auto conversion,
                          Conversion::Create(input, output, type, rules, options, {}));
    return conversion->Write(options.progress);
  });
}

absl::StatusOr<Warnings> Convert(const NamedTensors& input, const std::string& output,
                                 const Rules& rules, const ConvertOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(output));
  TFMT_ASSIGN_OR_RETURN(const Archive archive, ArchiveInternals::FromTensors(input));
  return WithWatchedInputs({&archive}, [&]() -> absl::StatusOr<Warnings> {
    TFMT_ASSIGN_OR_RETURN(const auto conversion,
                          Conversion::Create(archive, output, type, rules, options, {}));
    return conversion->Write(options.progress);
  });
}

absl::StatusOr<ConversionPlan> PlanConversion(const Archive& input, const std::string& output,
                                              const Rules& rules, const ConvertOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, StrictOutputType(output));
  return WithWatchedInputs({&input}, [&]() -> absl::StatusOr<ConversionPlan> {
    TFMT_ASSIGN_OR_RETURN(const auto conversion,
                          Conversion::Create(input, output, type, rules, options, {}));
    return conversion->Plan();
  });
}

}  // namespace tfmt
