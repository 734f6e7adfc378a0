#include "io/archive/tensor_cache.h"

#include <unordered_map>

#include "base/status.h"
#include "base/table_lock.h"
#include "io/system/checksum.h"

namespace tfmt {

// The table lock guards it. A lease is the owner of the memory that is handed out.
struct TensorCache::Slots : std::enable_shared_from_this<Slots> {
  struct Slot {
    Tensor tensor;
    uint64_t checksum;
    std::weak_ptr<void> lease = {};
    uint64_t lease_number = 0;
  };

  static uint64_t ChecksumOf(const Storage& bytes) {
    return bytes.writable ? Checksum(bytes.data, bytes.size_bytes) : 0;
  }

  // Requires the lock.
  Tensor Lend(size_t key, Slot& slot) {
    Storage lent = slot.tensor.storage();
    lent.owner = slot.lease.lock();
    if (lent.owner.use_count() == 0) {
      slot.lease_number = ++leases;
      slot.lease = lent.owner = std::shared_ptr<void>(
          lent.data, [cache = weak_from_this(), key, number = leases, checksum = slot.checksum,
                      bytes = slot.tensor.storage()](void* /*data*/) mutable {
            // The deleter itself lasts as long as any weak pointer does, so it gives up the memory.
            const Storage held = std::exchange(bytes, {});
            const std::shared_ptr<Slots> self = cache.lock();
            if (self != nullptr && ChecksumOf(held) == checksum) self->Drop(key, number);
          });
    }
    return *slot.tensor.Rebind(lent);
  }

  // Frees the slot, unless it was lent again while its checksum was taken.
  void Drop(size_t key, uint64_t lease_number) {
    decltype(by_key)::node_type dropped;  // It is destroyed after the lock.
    const auto lock = LockTables();
    const auto found = by_key.find(key);
    if (found != by_key.end() && found->second.lease_number == lease_number) {
      dropped = by_key.extract(found);
    }
  }

  std::unordered_map<size_t, Slot> by_key;
  uint64_t leases = 0;
};

TensorCache::TensorCache() : slots_(std::make_shared<Slots>()) {}

std::optional<Tensor> TensorCache::Find(size_t key) const {
  const auto lock = LockTables();
  const auto found = slots_->by_key.find(key);
  if (found == slots_->by_key.end()) return std::nullopt;
  return slots_->Lend(key, found->second);
}

absl::StatusOr<Tensor> TensorCache::Get(size_t key, bool writable,
                                        absl::FunctionRef<absl::StatusOr<Tensor>()> make) const {
  if (std::optional<Tensor> found = Find(key)) return *std::move(found);
  TFMT_ASSIGN_OR_RETURN(Tensor made, make());
  Storage bytes = made.storage();
  bytes.writable = writable;
  TFMT_ASSIGN_OR_RETURN(made, made.Rebind(bytes));
  const Slots::Slot fresh = {made, Slots::ChecksumOf(bytes)};
  const auto lock = LockTables();
  return slots_->Lend(key, slots_->by_key.try_emplace(key, fresh).first->second);
}

}  // namespace tfmt
