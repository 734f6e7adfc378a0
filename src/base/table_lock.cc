#include "base/table_lock.h"

#include <pthread.h>

namespace tfmt {
namespace {

constinit std::mutex table_mutex;

[[maybe_unused]] const int kTableForkHandlers = pthread_atfork(
    [] { table_mutex.lock(); }, [] { table_mutex.unlock(); }, [] { table_mutex.unlock(); });

}  // namespace

std::unique_lock<std::mutex> LockTables() { return std::unique_lock(table_mutex); }

}  // namespace tfmt
