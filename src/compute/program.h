// What an operation computes, as steps on contiguous elements. It knows nothing of layouts.

#ifndef TFMT_COMPUTE_PROGRAM_H_
#define TFMT_COMPUTE_PROGRAM_H_

#include <array>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "compute/kernels/step.h"

namespace tfmt {

// Steps run on this many bytes of the widest value at a time, so that the values between them stay
// in the first-level cache.
inline constexpr int64_t kChunkBytes = 2048;

// Values live in numbered slots: 0 is the result, 1 to `inputs` are the inputs, and constants and
// temporaries follow. With no steps, the result is input 1.
struct Program {
  struct Step {
    StepKernel kernel;
    std::string_view name;
    std::array<int, 3> in;
    int out;
  };

  // Makes a table of slots whose temporaries lie in `scratch`, which has temporaries * kChunkBytes.
  // The caller sets the result and the inputs.
  void BindSlots(uint8_t** slots, uint8_t* scratch) const;
  int64_t widest_bytes() const { return kChunkBytes / chunk; }
  int slot_count() const { return 1 + inputs + constant_count() + temporaries; }
  int constant_count() const { return static_cast<int>(constants.size() / kChunkBytes); }

  // `count` is a multiple of kStepGrain, and at most `chunk` if there are constants or temporaries.
  void Run(uint8_t* const* slots, int64_t count) const {
    for (const Step& step : steps) {
      step.kernel(slots[step.in[0]], slots[step.in[1]], slots[step.in[2]], slots[step.out], count);
    }
  }

  // Whether inputs of zero bytes give a result, of `result_bytes`, of zero bytes.
  bool KeepsZero(int64_t result_bytes) const;

  int inputs = 0;
  int temporaries = 0;
  int64_t chunk = kChunkBytes;

  std::vector<Step> steps;
  std::vector<uint8_t> constants;  // A chunk each.
};

class ProgramBuilder {
 public:
  struct Value {
    int id;
    DType dtype;
  };

  // Inputs are numbered as they are added.
  Value Input(DType dtype);
  // `element` points to one element of `dtype`.
  Value Constant(DType dtype, const void* element);
  Value Cast(Value value, DType dtype);
  Value Apply(StepKernel kernel, std::string_view name, absl::Span<const Value> in, DType result);

  bool IsComputed(Value value) const { return nodes_[value.id].role == Role::kTemporary; }

  // `result` is the last step's, or else the only input.
  Program Finish(Value result) &&;

 private:
  enum class Role { kInput, kConstant, kTemporary };
  struct Node {
    Role role;
    int index;  // Among those of its role.
  };

  Value NewValue(Role role, int index, DType dtype);

  Program program_;  // Its steps name nodes until Finish.
  std::vector<Node> nodes_;
};

// One element cast from `from` to `to`.
void CastElement(const void* element, DType from, void* result, DType to);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PROGRAM_H_
