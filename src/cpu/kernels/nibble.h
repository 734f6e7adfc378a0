// Writing half a byte.

#ifndef TFMT_CPU_KERNELS_NIBBLE_H_
#define TFMT_CPU_KERNELS_NIBBLE_H_

#include <atomic>
#include <cstdint>

namespace tfmt {

// The other half of the byte may be another thread's, or another tensor's.
inline void SetNibble(uint8_t& byte, int shift, uint8_t value) {
  const std::atomic_ref<uint8_t> shared(byte);
  const int change = (shared.load(std::memory_order_relaxed) ^ value << shift) & 0xF << shift;
  if (change != 0) shared.fetch_xor(change, std::memory_order_relaxed);
}

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_NIBBLE_H_
