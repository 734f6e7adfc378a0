#include "tfmt/dlpack.h"

#include <algorithm>

#include "base/status.h"
#include "interop/dlpack/version.h"
#include "interop/plain.h"
#include "layout/map_checks.h"
#include "tensor/host.h"

namespace tfmt {
namespace {

uint8_t TypeCode(DType dtype) {
  for (const auto& [own, code] : dlpack::kTypeCodes) {
    if (own == dtype) return code;
  }
  return IsFloat(dtype) ? kDLFloat : IsSigned(dtype) ? kDLInt : kDLUInt;
}

// Why a receiver might not take `tensor` as it lies; empty if any can.
std::string_view Obstacle(const Tensor& tensor, bool may_be_read_only) {
  const std::optional<Dims> strides = PlainStrides(tensor);
  if (!strides) return "strides alone do not describe its values";
  if (std::any_of(strides->begin(), strides->end(), [](int64_t s) { return s < 0; })) {
    return "it has negative strides";
  }
  if (reinterpret_cast<uintptr_t>(tensor.data()) % (BitWidth(tensor.dtype()) / 8) != 0) {
    return "it is misaligned";
  }
  return tensor.storage().writable || may_be_read_only ? "" : "it is read-only";
}

template <typename Managed>
absl::StatusOr<Managed*> Lend(const Tensor& tensor, Copying copying) {
  constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  TFMT_RETURN_IF_ERROR(CheckHost(tensor.storage()));
  const std::string_view obstacle = Obstacle(tensor, kVersioned && copying == Copying::kNever);
  if (!obstacle.empty() && copying == Copying::kNever) {
    return absl::FailedPreconditionError(
        Cat("DLPack needs a copy of ", tensor.layout().ToString(), ": ", obstacle));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor lent,
                        obstacle.empty() ? absl::StatusOr<Tensor>(tensor) : PlainCopy(tensor));
  struct Loan {
    Storage storage;
    Dims shape;
    Dims strides;
    Managed managed = {};
  };
  auto* loan = new Loan{lent.storage(), lent.layout().map().shape, *PlainStrides(lent)};
  Managed& managed = loan->managed;
  managed.dl_tensor = {lent.data(),
                       {kDLCPU, 0},
                       lent.rank(),
                       {TypeCode(lent.dtype()), static_cast<uint8_t>(BitWidth(lent.dtype())), 1},
                       loan->shape.data(),
                       loan->strides.data(),
                       0};
  managed.manager_ctx = loan;
  managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  if constexpr (kVersioned) {
    managed.version = {dlpack::kMajor, dlpack::kMinor};
    managed.flags = (lent.storage().writable ? 0 : dlpack::kReadOnlyFlag) |
                    (obstacle.empty() ? 0 : dlpack::kCopiedFlag);
  }
  return &managed;
}

absl::StatusOr<DType> DTypeOf(DLDataType type) {
  for (const DType dtype : AllDTypes()) {
    const int bits = BitWidth(dtype);
    if (type.code == TypeCode(dtype) && type.bits == bits && bits >= 8 && type.lanes == 1) {
      return dtype;
    }
  }
  return absl::UnimplementedError(Cat("tfmt has no dtype for DLPack's type code ", int{type.code},
                                      " of ", int{type.bits}, " bits and ", type.lanes, " lanes"));
}

template <typename Managed>
absl::StatusOr<Tensor> Take(Managed* managed, bool writable) {
  const DLTensor& given = managed->dl_tensor;
  if (given.device.device_type != kDLCPU && given.device.device_type != kDLCUDAHost) {
    return absl::FailedPreconditionError(Cat("the tensor is on DLPack's device type ",
                                             static_cast<int>(given.device.device_type),
                                             "; move it to the CPU first"));
  }
  TFMT_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(given.dtype));
  if (given.ndim < 0 || given.ndim > kMaxRank) {
    return Invalid("rank ", given.ndim, " is outside 0 to ", kMaxRank);
  }
  const auto rank = static_cast<size_t>(given.ndim);
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(dtype, {given.shape, rank}));
  const Dims strides =
      given.strides == nullptr ? plain.strides() : Dims(given.strides, given.strides + rank);
  std::byte* first = static_cast<std::byte*>(given.data) + given.byte_offset;
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, WrapStrided(dtype, plain.shape(), strides, first));
  Storage storage =
      Storage::Adopt(tensor.storage().data, tensor.storage().size_bytes, [managed](void* /*data*/) {
        if (managed->deleter != nullptr) managed->deleter(managed);
      });
  storage.writable = writable;
  return tensor.Rebind(std::move(storage));
}

}  // namespace

absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(const Tensor& tensor, Copying copying) {
  return Lend<DLManagedTensorVersioned>(tensor, copying);
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor, Copying copying) {
  return Lend<DLManagedTensor>(tensor, copying);
}

absl::StatusOr<DLManagedTensorVersioned*> CopyToDLPack(const Tensor& tensor) {
  TFMT_ASSIGN_OR_RETURN(const Tensor copy, PlainCopy(tensor));
  TFMT_ASSIGN_OR_RETURN(DLManagedTensorVersioned * managed, ToDLPack(copy));
  managed->flags |= dlpack::kCopiedFlag;
  return managed;
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) return Invalid("FromDLPack: the tensor is null");
  if (managed->version.major != dlpack::kMajor) {
    return absl::UnimplementedError(
        Cat("tfmt reads DLPack ", dlpack::kMajor, ", not ", managed->version.major));
  }
  return Take(managed, (managed->flags & dlpack::kReadOnlyFlag) == 0);
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  return managed == nullptr ? Invalid("FromDLPack: the tensor is null") : Take(managed, true);
}

void DeleteDLPack(DLManagedTensorVersioned* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

void DeleteDLPack(DLManagedTensor* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace tfmt
