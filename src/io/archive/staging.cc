#include "tfmt/staging.h"

#include "base/status.h"
#include "io/archive/files.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {

struct StagedSaves::Impl {
  PendingSave::Staged files;
  PendingSave::Staged* outer = nullptr;
};

StagedSaves::StagedSaves() : impl_(std::make_unique<Impl>()) {
  impl_->outer = std::exchange(PendingSave::StagedOnThisThread(), &impl_->files);
}

StagedSaves::~StagedSaves() { PendingSave::StagedOnThisThread() = impl_->outer; }

absl::Status StagedSaves::Commit() {
  const Uninterrupted step;
  for (const auto& file : std::exchange(impl_->files, {})) {
    if (impl_->outer != nullptr) {
      impl_->outer->push_back(file);
    } else {
      TFMT_RETURN_IF_ERROR(file->Replace());
    }
  }
  return absl::OkStatus();
}

absl::Status SaveText(const std::string& path, std::string_view text) {
  TFMT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kTfmtShards));
  TFMT_RETURN_IF_ERROR(file->Append(text.data(), std::ssize(text)));
  return file->Commit();
}

}  // namespace tfmt
