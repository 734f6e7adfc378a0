// Holding saves back until a program is sure that it wants them.

#ifndef TFMT_STAGING_H_
#define TFMT_STAGING_H_

#include <memory>

#include "absl/status/status.h"
#include "tfmt/abseil.h"

#pragma GCC visibility push(default)
namespace tfmt {

// While one lives, each save that its thread completes is written in full but replaces nothing yet.
// On that thread, Archive::Open of the same path already gives the new file. Saves that are not
// committed are discarded. Create and destroy it on one thread.
//
//   StagedSaves saves;
//   absl::StatusOr<Warnings> warnings = Convert(input, "model.tfmt", rules);
//   if (warnings.ok() && warnings->empty()) status = saves.Commit();
class StagedSaves {
 public:
  StagedSaves();
  StagedSaves(const StagedSaves&) = delete;
  StagedSaves& operator=(const StagedSaves&) = delete;
  ~StagedSaves();

  // Puts the files in place, in the order in which they were saved. Inside another StagedSaves, it
  // hands them to that one.
  absl::Status Commit();

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_STAGING_H_
