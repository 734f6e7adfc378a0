// DLPack 1's declarations, where the installed header is older. Their layout is DLPack's ABI.

#ifndef TFMT_INTEROP_DLPACK_VERSION_H_
#define TFMT_INTEROP_DLPACK_VERSION_H_

#include <dlpack/dlpack.h>

#include <cstdint>

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace tfmt::dlpack {

inline constexpr uint32_t kMajor = 1;
inline constexpr uint32_t kMinor = 1;  // The first with 8-bit floats.
inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kCopiedFlag = 2;
inline constexpr uint8_t kBoolCode = 6;
inline constexpr uint8_t kF8E4M3Code = 10;
inline constexpr uint8_t kF8E5M2Code = 12;

}  // namespace tfmt::dlpack

#endif  // TFMT_INTEROP_DLPACK_VERSION_H_
