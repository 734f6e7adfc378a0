#include "io/draft/draft.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/cord.h"
#include "base/errors.h"
#include "base/status.h"
#include "io/byte_reader.h"
#include "io/draft/lanes.h"
#include "io/draft/partial_folder.h"

namespace tfmt {
namespace {

constexpr char kKeptPartsKey[] = "tfmt/kept_parts";

// Whether the same command would fail again, or the finished parts may be wrong.
bool IsAboutContent(const absl::Status& error) {
  using enum absl::StatusCode;
  const absl::StatusCode code = error.code();
  return SystemErrorNumber(error) == 0 &&
         (code == kInvalidArgument || code == kFailedPrecondition || code == kDataLoss ||
          code == kOutOfRange || code == kUnimplemented);
}

void AppendToReport(std::string& report, const FinishedPart& part) {
  AppendNumber<uint64_t>(report, part.number);
  AppendNumber<uint64_t>(report, part.notes.size());
  for (const uint64_t note : part.notes) AppendNumber(report, note);
  AppendNumber<uint64_t>(report, part.edges.size());
  for (const auto& [offset, bytes] : part.edges) {
    AppendNumber(report, offset);
    AppendText(report, bytes);
  }
}

absl::Status ReadReport(const std::string& report, size_t part_count,
                        std::vector<FinishedPart>& parts) {
  const auto source = Source::InMemory(Storage::BorrowReadOnly(report.data(), std::ssize(report)));
  ByteReader reader(*source, source->size());
  while (reader.status().ok() && reader.position() < source->size()) {
    FinishedPart& part = parts.emplace_back(FinishedPart{reader.Number<uint64_t>()});
    if (part.number >= part_count) reader.Fail(Damaged("there is no part ", part.number));
    for (auto count = reader.Number<uint64_t>(); count > 0 && reader.status().ok(); --count)
      part.notes.push_back(reader.Number<uint64_t>());
    for (auto count = reader.Number<uint64_t>(); count > 0 && reader.status().ok(); --count)
      part.edges.push_back({reader.Number<int64_t>(), std::string(reader.Text())});
  }
  return Within("a worker's report", reader.status());
}

}  // namespace

Draft::Draft(const Blueprint& blueprint, std::string output, WriteWatcher watcher,
             DraftOptions options)
    : blueprint_(blueprint),
      output_(std::move(output)),
      watcher_(watcher ? std::move(watcher) : [](int64_t) { return absl::OkStatus(); }),
      options_(std::move(options)) {}

absl::Status Draft::Start() {
  const bool is_long = blueprint_.cost() > WindowBytes();
  if (is_long && !options_.resumable && blueprint_.reads_remotely()) {
    sentences_.emplace_back(
        "the server gives no ETag or date, so tfmt cannot tell whether the input has changed, "
        "and cannot resume");
  }
  if (options_.executor == nullptr && !(is_long && options_.resumable)) return absl::OkStatus();
  absl::StatusOr<std::shared_ptr<PartialFolder>> claimed = PartialFolder::Claim(output_);
  if (!claimed.ok()) {
    if (options_.executor != nullptr) return claimed.status();
    sentences_.push_back(
        Cat("this conversion could not have been resumed: ", claimed.status().message()));
    return absl::OkStatus();
  }
  partial_ = *std::move(claimed);
  TFMT_RETURN_IF_ERROR(partial_->Prepare(blueprint_, options_.resumable));
  if (partial_->started_again()) {
    sentences_.push_back(Cat("started again, since the parts in ", Quoted(partial_->shown_path()),
                             " were for another input, other rules or another version of tfmt"));
  }
  TFMT_RETURN_IF_ERROR(WriteMissingParts());
  return options_.check_input ? options_.check_input(true) : absl::OkStatus();
}

absl::Status Draft::WriteMissingParts() {
  std::vector<size_t> missing;
  int64_t found_bytes = 0;
  int64_t all_bytes = 0;
  for (size_t number = 0; number < blueprint_.parts().size(); ++number) {
    const int64_t bytes = blueprint_.parts()[number].output_bytes;
    all_bytes += bytes;
    if (partial_->finished().contains(number)) {
      found_bytes += bytes;
    } else {
      missing.push_back(number);
    }
  }
  if (!partial_->finished().empty()) {
    sentences_.push_back(Cat("resumed from ", Quoted(partial_->shown_path()), ", where ",
                             SizeText(found_bytes), " of ", SizeText(all_bytes), " were finished"));
  }
  TFMT_RETURN_IF_ERROR(watcher_(found_bytes));
  const VolumeFiles files(blueprint_, output_,
                          PartialFolder::OpenerFor(partial_->path(), blueprint_));
  if (options_.executor != nullptr) return Distribute(files, missing);
  return WriteParts(files, missing, ScratchFolderFor(output_), watcher_,
                    [&](const std::vector<FinishedPart>& parts) { return Settle(files, parts); });
}

absl::Status Draft::Distribute(const VolumeFiles& files, const std::vector<size_t>& numbers) {
  // Even a small model should keep many workers busy.
  constexpr int64_t kLeastBatches = 64;
  const int64_t most = std::min(blueprint_.cost() / kLeastBatches, WindowBytes());
  PartExecutor::Work work = {partial_->path(), blueprint_.Fingerprint(), {}};
  int64_t cost = 0;
  for (const size_t number : numbers) {
    const int64_t own = blueprint_.parts()[number].cost();
    if (work.batches.empty() || (cost += own) > most) {
      work.batches.emplace_back();
      cost = own;
    }
    work.batches.back().push_back(number);
  }
  TFMT_RETURN_IF_ERROR(options_.executor->Run(work, [&](const std::vector<std::string>& reports) {
    std::vector<FinishedPart> parts;
    for (const std::string& report : reports)
      TFMT_RETURN_IF_ERROR(ReadReport(report, blueprint_.parts().size(), parts));
    int64_t bytes = 0;
    for (const FinishedPart& part : parts) bytes += blueprint_.parts()[part.number].output_bytes;
    if (!parts.empty()) TFMT_RETURN_IF_ERROR(Settle(files, parts));
    return watcher_(bytes);
  }));
  if (partial_->finished().size() == blueprint_.parts().size()) return absl::OkStatus();
  return absl::AbortedError("the executor has not run all the parts");
}

absl::Status Draft::Settle(const VolumeFiles& files, const std::vector<FinishedPart>& parts) {
  if (options_.check_input) TFMT_RETURN_IF_ERROR(options_.check_input(false));
  for (const FinishedPart& part : parts) TFMT_RETURN_IF_ERROR(files.PutEdges(part));
  if (partial_ == nullptr) {
    for (const FinishedPart& part : parts) notes_[part.number] = part.notes;
    return absl::OkStatus();
  }
  TFMT_RETURN_IF_ERROR(files.Sync());
  return partial_->Record(parts);
}

absl::Status Draft::FillInPlace(size_t volume, absl::Span<TemporaryFile* const> files) {
  for (size_t file = 0; file < files.size(); ++file)
    TFMT_RETURN_IF_ERROR(files[file]->Reserve(blueprint_.volumes()[volume].SizeOfFile(file)));
  const VolumeFiles places(
      blueprint_, output_, [&](size_t, size_t file) -> absl::StatusOr<Descriptor> {
        Descriptor copy(fcntl(files[file]->descriptor().get(), F_DUPFD_CLOEXEC, 0));
        if (!copy.valid()) return SystemError("write", output_, errno);
        return copy;
      });
  std::vector<size_t> numbers;
  const std::vector<Blueprint::Part>& all = blueprint_.parts();
  for (size_t number = 0; number < all.size(); ++number) {
    if (all[number].volume == volume) numbers.push_back(number);
  }
  return WriteParts(places, numbers, ScratchFolderFor(output_), watcher_,
                    [&](const std::vector<FinishedPart>& parts) { return Settle(places, parts); });
}

absl::Status Draft::Fill(size_t volume, absl::Span<TemporaryFile* const> files) {
  // It starts only now, when the save has removed the names that a killed one gave to the files.
  if (!std::exchange(started_, true)) TFMT_RETURN_IF_ERROR(Start());
  if (partial_ == nullptr) return FillInPlace(volume, files);
  for (size_t file = 0; file < files.size(); ++file)
    TFMT_RETURN_IF_ERROR(
        files[file]->Become(PartialFolder::FileIn(partial_->path(), blueprint_, volume, file)));
  return absl::OkStatus();
}

std::vector<uint64_t> Draft::Notes() const {
  std::vector<uint64_t> all;
  for (const auto& [number, notes] : partial_ != nullptr ? partial_->finished() : notes_)
    all.insert(all.end(), notes.begin(), notes.end());
  return all;
}

absl::StatusOr<std::vector<std::string>> Draft::Commit() {
  // The parts that another conversion left for this output are of no more use.
  if (partial_ == nullptr && PartialFolder::IsAt(PartialFolder::PathFor(output_)))
    partial_ = PartialFolder::Claim(output_).value_or(nullptr);
  if (partial_ != nullptr) TFMT_RETURN_IF_ERROR(partial_->Commit());
  return sentences_;
}

absl::Status Draft::Abandon(const absl::Status& error) {
  const std::shared_ptr<PartialFolder> partial = std::move(partial_);
  if (partial == nullptr || partial->finished().empty() || !options_.resumable ||
      IsAboutContent(error))
    return error;
  const std::string kept = partial->Keep();
  absl::Status status(error.code(), Cat(error.message(), "; ", kept));
  error.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { status.SetPayload(key, value); });
  status.SetPayload(kKeptPartsKey, absl::Cord(kept));
  return status;
}

std::string KeptPartsText(const absl::Status& error) {
  return std::string(error.GetPayload(kKeptPartsKey).value_or(absl::Cord()));
}

absl::Status CheckWorkerSees(const std::string& folder) {
  if (PartialFolder::IsAt(folder)) return absl::OkStatus();
  return absl::NotFoundError(Cat("a worker does not see ", Quoted(folder),
                                 "; the output must be on a file system that all workers share"));
}

absl::StatusOr<std::string> WriteBatch(const Blueprint& blueprint, const std::string& folder,
                                       const std::vector<size_t>& numbers) {
  TFMT_RETURN_IF_ERROR(CheckWorkerSees(folder));
  for (const size_t number : numbers) {
    if (number >= blueprint.parts().size()) return Invalid("there is no part ", number);
  }
  const VolumeFiles files(blueprint, folder, PartialFolder::OpenerFor(folder, blueprint));
  std::string report;
  TFMT_RETURN_IF_ERROR(WriteParts(files, numbers, DirectoryOf(folder), {},
                                  [&](const std::vector<FinishedPart>& parts) {
                                    for (const FinishedPart& part : parts)
                                      AppendToReport(report, part);
                                    return absl::OkStatus();
                                  }));
  TFMT_RETURN_IF_ERROR(files.Sync());
  return report;
}

}  // namespace tfmt
