#include "allocations.h"

#include <cstdlib>
#include <new>

namespace {
thread_local int64_t allocated_bytes = 0;
}

int64_t tfmt::AllocatedBytes() { return allocated_bytes; }

// A sanitizer has allocation functions of its own, which these would be mixed with.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  allocated_bytes += static_cast<int64_t>(bytes);
  if (void* block = std::malloc(bytes == 0 ? 1 : bytes)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  std::free(block);
}
#endif
