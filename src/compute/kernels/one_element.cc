#include "compute/kernels/one_element.h"

#include <algorithm>
#include <cstring>

#include "compute/kernels/chain.h"
#include "compute/kernels/step.h"

namespace tfmt {

void CastElement(const void* element, DType from, void* result, DType to) {
  uint8_t memory[2][kLongestStrip * sizeof(float)] = {};
  uint8_t* slots[] = {memory[0], memory[1]};  // The value so far, and the place for the next.
  std::memcpy(slots[0], element, BufferBytes(from));
  while (from != to) {
    DType next = to;
    StepKernel kernel = CastKernel(from, to);
    if (kernel == nullptr && !(HasLanes(from) && HasLanes(to))) {
      next = DType::kF32;
      kernel = OddCastKernel(from);
    }
    if (kernel != nullptr) {
      kernel(slots[0], nullptr, nullptr, slots[1], kStepGrain);
    } else {
      const Stage stages[] = {{nullptr},
                              {.kernel = StoreStage(next, false, Access::kDense), .slot = 1}};
      Prefetcher idle;
      LoadStage(from, false, Access::kDense)(stages, slots, kStripVectors, idle);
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
