// Reorder, one element at a time, too plain to be wrong. Tests and benchmarks check the engine
// against it, so it shares no code with the planner or the kernels.

#ifndef TFMT_REFERENCE_REFERENCE_H_
#define TFMT_REFERENCE_REFERENCE_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tfmt/tensor.h"

namespace tfmt::reference {

// Holds every value of every dtype exactly.
using Real = long double;

uint64_t LoadBits(const Tensor& tensor, int64_t offset);
void StoreBits(const Tensor& tensor, int64_t offset, uint64_t bits);

Real Decode(DType dtype, uint64_t bits);
uint64_t Encode(DType dtype, Real value);

// Calls `visit` with each element's offset in each of `layouts`, which have one shape, in logical
// order.
void ForEachElement(absl::Span<const Layout> layouts,
                    absl::FunctionRef<void(const int64_t* offsets)> visit);

// Zeroes all that `tensor` owns: elements, padding and gaps.
void Clear(const Tensor& tensor);

// Ignores quantization, and only the source may be encoded. The two must not overlap.
void Reorder(const Tensor& source, const Tensor& destination);

// The value at a row-major index of the whole tensor that `encoded` is a view of.
float EncodedValue(const Tensor& encoded, int64_t index);

// The name of a derived field of that whole tensor that is not what its expression gives, or "".
std::string WrongDerivedField(const Tensor& encoded);

// Whether the two buffers hold the same bytes, or differ only in which NaN an element is.
bool SameUpToNan(const Tensor& a, const Tensor& b);

}  // namespace tfmt::reference

#endif  // TFMT_REFERENCE_REFERENCE_H_
