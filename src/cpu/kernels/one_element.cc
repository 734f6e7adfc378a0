#include "cpu/kernels/one_element.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels/chain.h"
#include "cpu/kernels/sweep.h"

namespace tfmt {

void CastLanes(const void* elements, DType from, void* result, DType to, int64_t count) {
  const Stage stages[] = {{nullptr}, {.kernel = StoreStage(to, false, Access::kDense), .slot = 1}};
  const ChainKernel chain = LoadStage(from, false, Access::kDense);
  const int64_t lanes = FloatLanes();
  const int64_t whole = count - count % (lanes * kStripVectors);
  uint8_t* slots[] = {static_cast<uint8_t*>(const_cast<void*>(elements)),
                      static_cast<uint8_t*>(result)};
  Prefetcher idle;
  if (whole > 0) chain(stages, slots, whole / lanes, idle);
  if (whole == count) return;
  uint8_t memory[2][kLongestStrip * sizeof(float)] = {};
  uint8_t* rest[] = {memory[0], memory[1]};
  std::memcpy(rest[0], slots[0] + whole * BufferBytes(from), (count - whole) * BufferBytes(from));
  chain(stages, rest, kStripVectors, idle);
  std::memcpy(slots[1] + whole * BufferBytes(to), rest[1], (count - whole) * BufferBytes(to));
}

void CastElement(const void* element, DType from, void* result, DType to) {
  uint8_t memory[2][kSweepGrain * sizeof(double)] = {};
  uint8_t* slots[] = {memory[0], memory[1]};  // The value so far, and the place for the next.
  std::memcpy(slots[0], element, BufferBytes(from));
  while (from != to) {
    DType next = to;
    SweepKernel kernel = CastKernel(from, to);
    if (kernel == nullptr && !(HasLanes(from) && HasLanes(to))) {
      next = DType::kF32;
      kernel = OddCastKernel(from);
    }
    if (kernel != nullptr) {
      kernel(slots[0], nullptr, nullptr, slots[1], kSweepGrain);
    } else {
      CastLanes(slots[0], from, slots[1], next, 1);
    }
    std::swap(slots[0], slots[1]);
    from = next;
  }
  std::memcpy(result, slots[0], BufferBytes(to));
}

void RepeatElement(uint8_t* array, int64_t bytes, int64_t count) {
  constexpr int64_t kMostAtOnce = 4096;  // So that what is copied stays in the cache.
  for (int64_t done = bytes, step = 0; done < count * bytes; done += step) {
    step = std::min({done, count * bytes - done, kMostAtOnce});
    std::memcpy(array + done, array, step);
  }
}

}  // namespace tfmt
