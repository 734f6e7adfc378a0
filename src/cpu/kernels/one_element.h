// Single elements: casting one with the kernels that cast tensors, and repeating one.

#ifndef TFMT_CPU_KERNELS_ONE_ELEMENT_H_
#define TFMT_CPU_KERNELS_ONE_ELEMENT_H_

#include "tfmt/dtype.h"

namespace tfmt {

// A 4-bit element takes the low half of a byte.
void CastElement(const void* element, DType from, void* result, DType to);

// Casts `count` adjacent elements, between dtypes that both have lanes. Nothing needs alignment,
// and a 4-bit element takes a byte.
void CastLanes(const void* elements, DType from, void* result, DType to, int64_t count);

// Copies the element of `bytes` at `array` until there are `count` of it.
void RepeatElement(uint8_t* array, int64_t bytes, int64_t count);

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_ONE_ELEMENT_H_
