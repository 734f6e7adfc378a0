#include "cpu/run/reduction.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/kernels/one_element.h"
#include "cpu/run/operation.h"
#include "cpu/run/threads.h"
#include "layout/swizzle.h"
#include "program/compile.h"
#include "tensor/host.h"
#include "tensor/quantization.h"

namespace tfmt {
namespace {

// Threads must not share accumulators. If too few tiles have their own, the work is cut into up to
// this many shares, each with a copy of them. It is a constant so that the order of additions is
// the same on any number of threads.
constexpr int64_t kMostShares = 64;

Buffer BufferOf(const Tensor& tensor) {
  auto* data = reinterpret_cast<uint8_t*>(tensor.storage().data);
  return {data, data + tensor.layout().byte_range().second};
}

}  // namespace

DType AccumulatorType(FoldOp op, DType values) {
  if (op != FoldOp::kSum) return IsFloat(values) && BitWidth(values) < 32 ? DType::kF32 : values;
  return IsFloat(values) ? DType::kF64 : IsSigned(values) ? DType::kS64 : DType::kU64;
}

absl::StatusOr<std::byte*> RoomIn(Storage& kept, int64_t bytes) {
  if (kept.size_bytes < bytes) {
    TFMT_ASSIGN_OR_RETURN(kept, Storage::Allocate(bytes));
  }
  return kept.data;
}

absl::StatusOr<Reduction> Reduction::Create(const Expr& x,
                                            absl::Span<const ExprNode* const> tensors, DType values,
                                            FoldOp op, const IndexMap& spread, int64_t count) {
  assert(count > 0 && std::ranges::count(ExprNode::Of(x).shape, 0) == 0);
  const ExprNode& root = ExprNode::Of(x);

  std::vector<Layout> inputs;
  std::vector<Buffer> buffers(1);
  for (const ExprNode* node : tensors) {
    TFMT_RETURN_IF_ERROR(AppendOperands(*node->tensor, 0, root.shape, inputs));
    for (const Tensor* part : PartsOf(*node->tensor)) {
      TFMT_RETURN_IF_ERROR(CheckHost(part->storage()));
      if (const Swizzle* swizzle = part->layout().map().swizzle)
        TFMT_RETURN_IF_ERROR(swizzle->CheckUsable());
      buffers.push_back(BufferOf(*part));
    }
  }
  const Fold fold = {op, values, AccumulatorType(op, values)};
  absl::InlinedVector<Operand, 4> operands = {{&spread, BitWidth(fold.accumulators)}};
  FieldInputs fields(inputs, DType::kF32, operands);
  int64_t elements = 1;
  for (const int64_t extent : root.shape) elements *= extent;
  Pass pass(operands, root.shape, Compile(root, tensors, {values}), fold);
  return Reduction(std::move(pass), std::move(fields), std::move(buffers), count, elements / count);
}

Reduction::Reduction(Pass pass, FieldInputs inputs, std::vector<Buffer> buffers, int64_t count,
                     int64_t values_each)
    : pass_(std::move(pass)),
      inputs_(std::move(inputs)),
      buffers_(std::move(buffers)),
      count_(count) {
  const Tiling& tiling = pass_.plan().tiling;
  // A share is worth its accumulators only if it folds many values into each.
  constexpr int64_t kManyValues = 256;
  shares_ = tiling.tile_count() / tiling.sharing_tiles() >= kMostShares
                ? 1
                : std::clamp<int64_t>(std::min(tiling.sharing_tiles(), values_each / kManyValues),
                                      1, kMostShares);
  if (shares_ == 1) return;
  const Fold& fold = *pass_.plan().policy.fold;
  merge_.emplace(Fold{fold.op, fold.accumulators, fold.accumulators},
                 Nest{{}, {{count_, 1, 1}, {shares_, RoundUp(count_, kLineBytes), 0}}});
}

void Reduction::Reset(uint8_t* accumulators) const {
  const Fold& fold = *pass_.plan().policy.fold;
  const int64_t bytes = BufferBytes(fold.accumulators);
  if (fold.op == FoldOp::kSum || fold.op == FoldOp::kLargestSize) {
    std::memset(accumulators, 0, count_ * bytes);
    return;
  }
  const double identity = fold.op == FoldOp::kMin ? INFINITY : -INFINITY;
  CastElement(&identity, DType::kF64, accumulators, fold.accumulators);
  RepeatElement(accumulators, bytes, count_);
}

absl::Status Reduction::Run(void* accumulators, int64_t shift) const {
  Bindings inputs;
  for (size_t i = 1; i < buffers_.size(); ++i) inputs.emplace_back(buffers_[i].data + shift);
  return Run(accumulators, inputs);
}

absl::Status Reduction::Run(void* accumulators, absl::Span<const Binding> inputs) const {
  Bindings bindings = {accumulators};
  bindings.insert(bindings.end(), inputs.begin(), inputs.end());
  absl::InlinedVector<Buffer, 8> buffers;
  for (size_t i = 0; i < bindings.size(); ++i) {
    auto* data = static_cast<uint8_t*>(bindings[i].data);
    buffers.push_back({data, data + (buffers_[i].end - buffers_[i].data)});
  }
  FieldInputs::Decoders decoders;
  TFMT_RETURN_IF_ERROR(inputs_.Open(bindings, absl::MakeSpan(buffers), decoders));
  Reset(buffers[0].data);
  if (shares_ > 1) return RunInShares(buffers);
  const PassPlan& plan = pass_.plan();
  const int64_t group = plan.tiling.sharing_tiles();
  ParallelRanges(plan.tiling.tile_count() / group, plan.traffic, [&](int64_t begin, int64_t end) {
    pass_.RunTiles(buffers, begin * group, end * group);
  });
  return absl::OkStatus();
}

absl::Status Reduction::RunInShares(absl::Span<const Buffer> buffers) const {
  const PassPlan& plan = pass_.plan();
  const Fold& fold = *plan.policy.fold;
  // Each share has cache lines of its own.
  const int64_t bytes = RoundUp(count_, kLineBytes) * BufferBytes(fold.accumulators);
  thread_local Storage kept;
  TFMT_ASSIGN_OR_RETURN(std::byte* const room, RoomIn(kept, shares_ * bytes));
  auto* copies = reinterpret_cast<uint8_t*>(room);
  const int64_t tiles = plan.tiling.tile_count();
  ParallelRanges(shares_, plan.traffic, [&](int64_t begin, int64_t end) {
    absl::InlinedVector<Buffer, 8> own(buffers.begin(), buffers.end());
    for (int64_t share = begin; share < end; ++share) {
      Reset(own[0].data = copies + share * bytes);
      pass_.RunTiles(own, tiles * share / shares_, tiles * (share + 1) / shares_);
    }
  });
  Prefetcher idle;
  merge_->Run(copies, buffers[0].data, idle);
  return absl::OkStatus();
}

}  // namespace tfmt
