// DLPack 1's declarations, where the installed header is older. Their layout is DLPack's ABI.

#ifndef TFMT_INTEROP_DLPACK_VERSION_H_
#define TFMT_INTEROP_DLPACK_VERSION_H_

#include <dlpack/dlpack.h>

#include <cstdint>
#include <utility>

#include "interop/dlpack/protocol.h"
#include "tfmt/dtype.h"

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

inline constexpr uint32_t kMajor = kDLPackVersion.first;
inline constexpr uint32_t kMinor = kDLPackVersion.second;
inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kCopiedFlag = 2;
// The dtypes that have a code of their own.
inline constexpr std::pair<DType, uint8_t> kTypeCodes[] = {
    {DType::kBF16, kDLBfloat}, {DType::kBool, 6},    {DType::kF8E4M3, 10},
    {DType::kF8E4M3FNUZ, 11},  {DType::kF8E5M2, 12}, {DType::kF8E5M2FNUZ, 13},
    {DType::kF8E8M0, 14}};

}  // namespace tfmt::dlpack

#endif  // TFMT_INTEROP_DLPACK_VERSION_H_
