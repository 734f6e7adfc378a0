// The moves that carry elements between two places without changing them.

#ifndef TFMT_CPU_PLAN_TRANSFER_H_
#define TFMT_CPU_PLAN_TRANSFER_H_

#include <optional>
#include <string>
#include <vector>

#include "cpu/kernels/move.h"
#include "cpu/plan/direct_stream.h"
#include "cpu/plan/nest.h"

namespace tfmt {

// One end of a transfer: an operand, a buffer or scratch memory. Only an operand has 4-bit
// elements.
struct Terminal {
  int64_t bits;
  int64_t alignment = 1;  // A power of two that divides the offset of its first element.
  bool stream = false;    // Write it past the cache, where its runs are a line or more.
  const Swizzle* swizzle = nullptr;
  absl::Span<const int32_t> pattern = {};
  std::optional<int64_t> scratch = {};
  int64_t row_length = 0;  // If it has fields, the columns of its matrices. See field_port.h.
};

// Whether a transfer can take `nest` between two operands, without a buffer.
bool CanTransfer(const Nest& nest, const Terminal& from, const Terminal& to);

class Transfer {
 public:
  // Adds a simplified nest whose offsets count elements.
  void Add(const Nest& nest, const Terminal& from, const Terminal& to);

  // `scratch` has scratch_bytes().
  void Run(const MoveArgs& args, uint8_t* scratch) const {
    if (shortcut_ && shortcut_->Run(args, scratch, scratch_bytes_)) return;
    for (const Move& move : moves_) {
      MoveArgs own = args;
      if (move.to_scratch) own.to = scratch + *move.to_scratch;
      if (move.from_scratch) {
        own.from = scratch + *move.from_scratch;
        own.from_end = scratch + scratch_bytes_;
      }
      move.kernel(move, own);
    }
  }

  // Whether it streams from registers, even into a buffer that starts inside a cache line.
  bool streams_anywhere() const { return shortcut_ && shortcut_->can_shift(); }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // The bytes that a run reports to its prefetcher.
  int64_t work() const { return work_; }
  double Cycles() const;
  std::string ToString() const;

 private:
  void Append(Move move, int64_t bytes, const Terminal& from, const Terminal& to);
  Terminal NewScratch(int64_t elements, int64_t bytes);

  void AddSwizzled(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddDecoding(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddEncoding(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddNibbles(const Nest& nest, Terminal from, Terminal to);
  void AddUnpacking(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddPacking(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddCopy(const Nest& nest, const Terminal& from, const Terminal& to);
  void AddBytes(const Nest& nest, const Terminal& from, const Terminal& to);

  std::vector<Move> moves_;
  std::optional<DirectStream> shortcut_;  // Does the work of all the moves, where it can.
  int64_t scratch_bytes_ = 0;
  int64_t work_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_TRANSFER_H_
