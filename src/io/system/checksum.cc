#include "io/system/checksum.h"

#include <xxhash.h>

#include "cpu/kernels/dispatch.h"

namespace tfmt {

#ifdef TFMT_HAS_AVX2_CHECKSUM
uint64_t ChecksumWithAvx2(const void* data, int64_t bytes);
#endif

uint64_t Checksum(const void* data, int64_t bytes) {
#ifdef TFMT_HAS_AVX2_CHECKSUM
  if (CurrentSimd() <= Simd::kAvx2) return ChecksumWithAvx2(data, bytes);
#endif
  return XXH3_64bits(data, bytes);
}

}  // namespace tfmt
