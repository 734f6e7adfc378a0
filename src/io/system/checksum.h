// XXH3-64.

#ifndef TFMT_IO_SYSTEM_CHECKSUM_H_
#define TFMT_IO_SYSTEM_CHECKSUM_H_

#include <cstdint>

namespace tfmt {

uint64_t Checksum(const void* data, int64_t bytes);

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_CHECKSUM_H_
