#include "cpu/plan/direct_stream.h"

#include "cpu/plan/moves.h"

namespace tfmt {

std::optional<DirectStream> DirectStream::Plan(const Nest& nest, int64_t bytes) {
  std::optional<Move> aligned = StreamingTranspose(nest, bytes);
  if (!aligned) return std::nullopt;
  DirectStream stream;
  stream.aligned_ = *std::move(aligned);
  stream.shifted_ = PlanShifted(nest, bytes);
  return stream;
}

std::optional<DirectStream::Shifted> DirectStream::PlanShifted(const Nest& nest, int64_t bytes) {
  // The shift is along the last loop whose steps are at most a block apart in the destination.
  size_t along = 0;
  while (along + 1 < nest.loops.size() && nest.loops[along + 1].to * bytes <= kBlockBytes) ++along;
  const Loop loop = nest.loops[along];
  // The borders of a run cost as much as several lines.
  constexpr int64_t kShortestRun = 8 * kLineBytes;
  const int64_t run = loop.size * loop.to;
  if (loop.to * bytes > kBlockBytes || kLineBytes % (loop.to * bytes) != 0 ||
      run * bytes < kShortestRun || run * bytes % kLineBytes != 0) {
    return std::nullopt;
  }
  const int64_t in_line = kLineBytes / (loop.to * bytes);
  const int64_t inner_steps = loop.size - in_line;
  Nest inside = nest;
  inside.loops[along].size = inner_steps;
  std::optional<Move> inside_move = StreamingTranspose(inside, bytes);
  if (!inside_move) return std::nullopt;

  Nest borders = nest;
  borders.loops[along].size = in_line;
  borders.loops.insert(borders.loops.begin() + along + 1,
                       {2, inner_steps * loop.from, inner_steps * loop.to});
  Nest runs = {{0, nest.start.to}, {{run, 1, 1}}};
  int64_t stride = 2 * kLineBytes / bytes;
  for (const Loop& outer : absl::MakeConstSpan(nest.loops).subspan(along + 1))
    runs.loops.push_back({outer.size, std::exchange(stride, stride * outer.size), outer.to});
  return Shifted{{loop.from * bytes, loop.to * bytes},
                 *std::move(inside_move),
                 CopyingMove(SplitAtBuffer(borders).first, bytes),
                 BordersMove(runs, bytes)};
}

bool DirectStream::Run(const MoveArgs& args, uint8_t* scratch, int64_t scratch_bytes) const {
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(args.to) % kLineBytes);
  if (head == 0) {
    aligned_.kernel(aligned_, args);
    return true;
  }
  if (!shifted_ || head % shifted_->step.to != 0) return false;
  const auto& [step, inside, borders_in, borders_out] = *shifted_;
  Prefetcher idle;
  inside.kernel(inside, {args.from + head / step.to * step.from, args.to + head, args.from_end,
                         args.prefetcher});
  borders_in.kernel(borders_in, {args.from, scratch, args.from_end, args.prefetcher});
  borders_out.kernel(borders_out, {scratch, args.to, scratch + scratch_bytes, &idle});
  return true;
}

}  // namespace tfmt
