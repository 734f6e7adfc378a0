// Replacing some files of a folder that cannot itself be replaced, such as a mount point.
//
// The new files wait in a temporary folder. All old files move into a hidden folder within that
// one, and only then do the new ones move in, so the two never lie side by side. The hidden
// folder's name says which of the two rounds is under way, so that the next save can settle what a
// kill left.

#ifndef TFMT_IO_SYSTEM_MOVE_FILES_H_
#define TFMT_IO_SYSTEM_MOVE_FILES_H_

#include <set>
#include <string>

#include "absl/status/status.h"

namespace tfmt {

// Moves the files `added` from `temporary` into `folder`, whose files `obsolete` go away. Of either
// set, the first name is the one that is absent longest. After an error, SettleMove must be called.
absl::Status MoveFilesInto(const std::string& folder, const std::string& temporary,
                           const std::set<std::string>& added, std::set<std::string> obsolete);

// Undoes a move that stopped in its first round, and finishes one that stopped in its second.
// Returns whether `temporary` may now be removed.
bool SettleMove(const std::string& folder, const std::string& temporary);

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_MOVE_FILES_H_
