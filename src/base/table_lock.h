// The lock for tables that threads share.

#ifndef TFMT_BASE_TABLE_LOCK_H_
#define TFMT_BASE_TABLE_LOCK_H_

#include <mutex>

namespace tfmt {

// One lock guards all such tables, and a fork waits for it, so a child never finds it taken. Hold
// it only for a lookup or an insertion, and never take it twice.
[[nodiscard]] std::unique_lock<std::mutex> LockTables();

}  // namespace tfmt

#endif  // TFMT_BASE_TABLE_LOCK_H_
