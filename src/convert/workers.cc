#include "convert/workers.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "convert/conversion.h"
#include "convert/output.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"
#include "io/draft/partial_folder.h"

namespace tfmt {
namespace {

// Puts the decisions where the workers find them, before it hands out any part.
class DecisionSender final : public PartExecutor {
 public:
  DecisionSender(PartExecutor& executor, std::string decisions)
      : executor_(executor), decisions_(std::move(decisions)) {}

  absl::Status Run(const Work& work, const Receiver& receive) override {
    TFMT_RETURN_IF_ERROR(Send(PartialFolder::DecisionsIn(work.folder, work.fingerprint)));
    return executor_.Run(work, receive);
  }

 private:
  absl::Status Send(const std::string& path) {
    const std::string bytes = std::move(decisions_);
    unlink(path.c_str());  // A worker of an earlier run may still be reading that file.
    const Descriptor file(open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
    const int error = file.valid()
                          ? WriteBytes(file, 0, reinterpret_cast<const std::byte*>(bytes.data()),
                                       std::ssize(bytes))
                          : errno;
    return error == 0 ? absl::OkStatus() : SystemError("write", path, error);
  }

  PartExecutor& executor_;
  std::string decisions_;
};

}  // namespace

absl::StatusOr<Warnings> ConvertWith(PartExecutor& executor, const Archive& input,
                                     const std::string& output, const Rules& rules,
                                     const ConvertOptions& options) {
  if (!ArchiveInternals::CanBeOpenedAgain(input))
    return AsUsageError(
        Invalid("workers cannot open this input, so convert it without an executor"));
  TFMT_ASSIGN_OR_RETURN(const FileType type, StrictOutputType(output));
  return WithWatchedInputs({&input}, [&]() -> absl::StatusOr<Warnings> {
    TFMT_ASSIGN_OR_RETURN(const auto conversion,
                          Conversion::Create(input, output, type, rules, options, {}));
    TFMT_ASSIGN_OR_RETURN(std::string decisions, conversion->Encode(input));
    DecisionSender sender(executor, std::move(decisions));
    return conversion->Write(options.progress, &sender);
  });
}

absl::StatusOr<ConversionWorker> ConversionWorker::Create(const Archive& input,
                                                          const std::string& folder,
                                                          const std::string& fingerprint) {
  TFMT_RETURN_IF_ERROR(CheckWorkerSees(folder));
  const MappingGuard guard;
  TFMT_ASSIGN_OR_RETURN(const auto decisions,
                        Source::Open({{PartialFolder::DecisionsIn(folder, fingerprint)}}));
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, decisions->Read(0, decisions->size()));
  ConversionWorker worker;
  TFMT_ASSIGN_OR_RETURN(worker.conversion_, Conversion::Decode(input, *Source::InMemory(bytes)));
  TFMT_ASSIGN_OR_RETURN(worker.save_, worker.conversion_->PlanSave(worker.conversion_->target()));
  if (worker.save_->blueprint.Fingerprint() == fingerprint) return worker;
  return absl::AbortedError(
      "a worker would write other bytes than were planned: either the input has changed, or the "
      "worker has other files, other plug-ins or another version of tfmt");
}

absl::StatusOr<std::string> ConversionWorker::Write(const std::string& folder,
                                                    const std::vector<size_t>& parts) const {
  const MappingGuard guard;
  absl::StatusOr<std::string> report = WriteBatch(save_->blueprint, folder, parts);
  TFMT_RETURN_IF_ERROR(CheckInput(conversion_->input(), false));
  return report;
}

}  // namespace tfmt
