// What an operation computes, as a list of typed values. It knows nothing of layouts or of kernels,
// so the CPU and the devices both work from it.
//
// For `x * 2 + y`, with f16 tensors and an f16 result, the values are:
//
//   0: f16 input 0     2: f32 cast 0      4: f32 multiply 2, 3     6: f32 add 4, 5
//   1: f16 input 1     3: f32 number 2    5: f32 cast 1            7: f16 cast 6

#ifndef TFMT_PROGRAM_PROGRAM_H_
#define TFMT_PROGRAM_PROGRAM_H_

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cpu/kernels/op.h"
#include "tfmt/dtype.h"

namespace tfmt {

// A number as the user gave it. It is rounded to `through` before it is cast to its value's dtype.
struct Literal {
  DType dtype = DType::kBool;  // bool, s64, u64 or f64.
  DType through = DType::kBool;
  uint64_t bits = 0;
};

class Program {
 public:
  enum class Kind { kInput, kNumber, kCast, kOperation };

  // An operation's arguments have one dtype, except for the bool that kWhere takes first. It is
  // f32, f64 or an integer of whole bytes. The result has it too, or is the bool of a comparison,
  // or is a 4-bit integer that has wrapped around.
  struct Value {
    Kind kind;
    DType dtype;
    absl::InlinedVector<int, 3> arguments = {};  // The numbers of earlier values.
    int input = 0;
    Literal literal = {};
    Op op = Op::kCopy;
    std::string_view name = {};
  };

  // The program of a reorder.
  static Program Casting(DType from, DType to);

  // Each of these returns the number of its value. Inputs are numbered as they are added.
  int AddInput(DType dtype);
  int AddNumber(const Literal& literal, DType dtype);
  int AddCast(int value, DType dtype);
  int AddOperation(Op op, std::string_view name, absl::Span<const int> arguments, DType result);
  void SetResult(int value) { result_ = value; }

  absl::Span<const Value> values() const { return values_; }
  int inputs() const { return inputs_; }
  int result() const { return result_; }
  DType result_dtype() const { return values_[result_].dtype; }

 private:
  int Add(Value value);

  absl::InlinedVector<Value, 2> values_;
  int inputs_ = 0;
  int result_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_PROGRAM_PROGRAM_H_
