// A program as work for the CPU's kernels: a list of tasks, each of which goes over a whole panel.
//
// What f32 lanes can compute is joined into chains. `z = max(x * y + exp(w), 0)` takes two tasks,
// since the strip in the registers holds only one value at a time:
//
//   load w, exp, store to a temporary
//   load x, multiply by y, add the temporary, maximum with 0, store to z
//
// Everything else is a sweep, which goes from memory to memory.

#ifndef TFMT_CPU_PLAN_ROUTINE_H_
#define TFMT_CPU_PLAN_ROUTINE_H_

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "cpu/kernels/sweep.h"
#include "program/program.h"

namespace tfmt {

// Values in memory have numbered slots. The result's is 0, and the inputs follow. After those come
// the slots that lie in scratch memory: constants, and then temporaries.
struct Routine {
  static constexpr int kNoSlot = -1;

  // A link of a chain, before it is known how the operands lie.
  struct Link {
    enum class Kind { kLoad, kOperation, kStore };
    Kind kind;
    DType dtype;  // Of the slot.
    int slot;     // None for an operation on the strip alone, or on the strip and `constant`.
    Op op = Op::kCopy;
    std::string_view name = {};
    bool reversed = false;
    float constant = 0;
    bool exact = false;  // For a store: the dtype holds the values without rounding.
  };

  using Chain = absl::InlinedVector<Link, 4>;

  struct Sweep {
    SweepKernel kernel;
    std::string_view name;
    std::array<int, 4> slots;  // Three to read, and one to write.
  };

  using Task = std::variant<Chain, Sweep>;

  struct Constant {
    int64_t bytes;
    uint64_t bits;
  };

  explicit Routine(const Program& program);

  // With no tasks, the result is the only input.
  bool empty() const { return tasks.empty(); }
  int scratch_slots() const { return static_cast<int>(constants.size()) + temporaries; }

  // Points the slots after the operands' into `scratch`, and fills the constants. Each takes
  // `elements * scratch_width` bytes.
  void PlaceScratchSlots(uint8_t** slots, uint8_t* scratch, int64_t elements) const;

  std::string ToString() const;

  std::vector<Task> tasks;
  std::vector<Constant> constants;
  int operands;
  int temporaries = 0;
  int64_t scratch_width = 0;  // The bytes of the widest element in scratch memory.
  int64_t result_bytes;
  bool has_sweeps = false;
  absl::InlinedVector<bool, 8> in_sweep;  // For each operand, whether a sweep reads or writes it.
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_ROUTINE_H_
