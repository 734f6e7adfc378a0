// Chains compute in f32 without leaving the registers.
//
// A chain is a list of stages. It works on a strip of eight vectors at a time, which each stage
// passes to the next as arguments, so they stay in registers. For `bf16 y = x * scale + 1` with s8
// values in x, the stages are: load s8, multiply by scale, add 1, and store bf16. So any expression
// runs in one pass, with one small function for each dtype and each operation. A jump between
// stages costs about as much as a stage's work, so the load also holds the loop over the strips.

#ifndef TFMT_CPU_KERNELS_CHAIN_H_
#define TFMT_CPU_KERNELS_CHAIN_H_

#include <cstdint>

#include "cpu/kernels/op.h"
#include "cpu/kernels/prefetch.h"
#include "tfmt/dtype.h"

namespace tfmt {

inline constexpr int kStripVectors = 8;
// The elements of a strip on the widest target. Those of any target's strip divide it.
inline constexpr int64_t kLongestStrip = int64_t{16} * kStripVectors;

// Where a stage finds each vector of its operand.
enum class Access {
  kDense,  // One after another.
  // At the byte offset that a table gives for it. If several of a strip are stored to one place,
  // the first of them stays there.
  kTable,
  kStrips,    // As kTable for a strip's first vector, which the others follow.
  kStream,    // The same, and past the cache. Only a store has this.
  kSplat,     // As kTable, but all lanes get the one element that is there.
  kConstant,  // All lanes get the stage's constant. Only an operation has this.
};

// The processor does not foresee short runs, so stages prefetch this many vectors ahead. A table
// goes on for that long after its last strip.
inline constexpr int kVectorsAhead = 32;

using StageKernel = void (*)();  // Its true type depends on the SIMD target.

struct Stage {
  StageKernel kernel;
  const int32_t* table = nullptr;
  int32_t slot = 0;  // The place of its operand's address in the list that the chain is given.
  float constant = 0;
};

// A load, which runs the chain on `vectors` vectors. Those are whole strips. `stages` starts with
// its own, which has no kernel. It reports the bytes of its f32 lanes to the prefetcher.
using ChainKernel = void (*)(const Stage* stages, uint8_t* const* slots, int64_t vectors,
                             Prefetcher& prefetcher);

// Whether a chain can load and store the dtype. An s32 is rounded to odd when it is loaded.
inline bool HasLanes(DType dtype) {
  return BitWidth(dtype) < 32 || dtype == DType::kF32 || dtype == DType::kS32;
}

// These describe the current SIMD target.

int64_t FloatLanes();

// A chain starts with a load and ends with a store. A 4-bit element takes a byte unless it is
// `packed`, which needs an even number of lanes and is not for kSplat.
ChainKernel LoadStage(DType dtype, bool packed, Access access);
// It may skip the rounding of values that are `exact` in the dtype.
StageKernel StoreStage(DType dtype, bool packed, Access access, bool exact = false);

// The strip is the first argument of the operation, or with `reversed` the second. The other one
// is f32, f16 or bf16. Null for an operation that only has a SweepKernel.
StageKernel OperationStage(Op op, bool reversed, DType other, Access access);

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_CHAIN_H_
