#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/allocation.h"
#include "core/arithmetic.h"
#include "core/status.h"
#include "tfmt/tensor.h"

namespace tfmt {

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

std::function<absl::StatusOr<Storage>(int64_t)>& LargeAllocator() {
  static auto& allocator = *new std::function<absl::StatusOr<Storage>(int64_t)>;
  return allocator;
}

absl::StatusOr<Storage> Storage::Allocate(int64_t size_bytes) {
  if (size_bytes < 0) return Invalid("cannot allocate ", size_bytes, " bytes");
  if (size_bytes > kLargeBytes && LargeAllocator()) return LargeAllocator()(size_bytes);
  // With 4 kB pages, the faults on a large fresh buffer cost several times what filling it does.
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const bool huge = size_bytes >= 2 * kHugePage;
  const int64_t alignment = huge ? kHugePage : 64;
  // Aligned by hand: malloc reuses a freed block of the same size, and memalign often does not.
  void* block = std::malloc(static_cast<size_t>(size_bytes) + alignment);
  if (block == nullptr) {
    return absl::ResourceExhaustedError(Cat("out of memory for ", size_bytes, " bytes"));
  }
  auto* data = static_cast<std::byte*>(block);
  data += -reinterpret_cast<uintptr_t>(block) % alignment;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data, size_bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return Storage{data, size_bytes, true, std::shared_ptr<void>(block, std::free)};
}

}  // namespace tfmt
