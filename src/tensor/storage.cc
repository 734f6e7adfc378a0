#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/status.h"
#include "tensor/allocation.h"
#include "tfmt/tensor.h"

namespace tfmt {

namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

thread_local const LargeAllocations::Allocator* large_allocator = nullptr;

// malloc gives blocks this large back to the system, which must then zero the next one: as much
// work as filling it. So the last one freed is kept, as pages that the system may take at any time.
class SpareBlock {
 public:
  static constexpr int64_t kLeastBytes = int64_t{30} << 20;
  static constexpr int64_t kMostBytes = int64_t{1} << 30;

  // Null unless the spare one fits well.
  static void* Take(int64_t bytes) {
    void* block = slot_.exchange(nullptr);
    if (block == nullptr) return nullptr;
    const int64_t size = *static_cast<int64_t*>(block);
    if (size >= bytes && size - bytes <= bytes / 8) return block;
    std::free(block);
    return nullptr;
  }

  // `block` starts with its capacity, and has `size` bytes at `data`.
  static void Give(void* block, std::byte* data, int64_t size) {
#ifdef MADV_FREE
    if (madvise(data, size / kHugePage * kHugePage, MADV_FREE) == 0) block = slot_.exchange(block);
#endif
    std::free(block);
  }

 private:
  static inline std::atomic<void*> slot_ = nullptr;
};

}  // namespace

Storage Storage::Borrow(void* data, int64_t size_bytes) {
  return {static_cast<std::byte*>(data), size_bytes, true, nullptr};
}

Storage Storage::BorrowReadOnly(const void* data, int64_t size_bytes) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), size_bytes, false, nullptr};
}

Storage Storage::Adopt(void* data, int64_t size_bytes, std::function<void(void*)> deleter) {
  Storage storage = Borrow(data, size_bytes);
  if (deleter) storage.owner = std::shared_ptr<void>(data, std::move(deleter));
  return storage;
}

LargeAllocations::LargeAllocations(Allocator allocate)
    : allocate_(std::move(allocate)), outer_(std::exchange(large_allocator, &allocate_)) {}

LargeAllocations::~LargeAllocations() { large_allocator = outer_; }

absl::StatusOr<Storage> Storage::Allocate(int64_t size_bytes) {
  if (size_bytes < 0) return Invalid("cannot allocate ", size_bytes, " bytes");
  if (size_bytes > kLargeBytes && large_allocator != nullptr) return (*large_allocator)(size_bytes);
  return AllocateInMemory(size_bytes);
}

absl::StatusOr<Storage> AllocateInMemory(int64_t size_bytes) {
  // With 4 kB pages, the faults on a large fresh buffer cost several times what filling it does.
  const bool huge = size_bytes >= 2 * kHugePage;
  const bool spared = size_bytes >= SpareBlock::kLeastBytes && size_bytes <= SpareBlock::kMostBytes;
  const int64_t alignment = huge ? kHugePage : 64;
  void* block = size_bytes >= SpareBlock::kLeastBytes ? SpareBlock::Take(size_bytes) : nullptr;
  if (block == nullptr) {
    // Aligned by hand: malloc reuses a freed block of the same size, and memalign often does not.
    block = std::malloc(static_cast<size_t>(size_bytes) + alignment);
    if (block == nullptr)
      return absl::ResourceExhaustedError(Cat("out of memory for ", size_bytes, " bytes"));
    if (spared) *static_cast<int64_t*>(block) = size_bytes;
  }
  std::byte* data =
      static_cast<std::byte*>(block) + alignment - reinterpret_cast<uintptr_t>(block) % alignment;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data, size_bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  if (!spared) return Storage{data, size_bytes, true, std::shared_ptr<void>(block, std::free)};
  const auto spare = [=](void* freed) { SpareBlock::Give(freed, data, size_bytes); };
  return Storage{data, size_bytes, true, std::shared_ptr<void>(block, spare)};
}

}  // namespace tfmt
