// Compiled with -mavx2, since not every build of xxHash chooses its vectors at run time. It may
// include nothing that has inline functions with external linkage.

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048  // Payloads come from memory, and the default suits the cache.
#include <xxhash.h>

namespace tfmt {

uint64_t ChecksumWithAvx2(const void* data, int64_t bytes) { return XXH3_64bits(data, bytes); }

}  // namespace tfmt
