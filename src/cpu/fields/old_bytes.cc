#include "cpu/fields/old_bytes.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/plan/tuning.h"

namespace tfmt {

absl::StatusOr<uint8_t*> OldBytes::Note(const ByteLines& lines) {
  const int64_t bytes = RoundUp(lines.count * lines.bytes, kLineBytes);
  const std::lock_guard lock(mutex_);
  if (blocks_.empty() || used_ + bytes > blocks_.back().size_bytes) {
    TFMT_ASSIGN_OR_RETURN(Storage block, Storage::Allocate(std::max(bytes, block_bytes_)));
    blocks_.push_back(std::move(block));
    used_ = 0;
  }
  auto* copy =
      reinterpret_cast<uint8_t*>(blocks_.back().data) + std::exchange(used_, used_ + bytes);
  copies_.emplace_back(lines, copy);
  return copy;
}

absl::Status OldBytes::Keep(ByteLines lines) {
  if (lines.pitch == lines.bytes) lines.bytes *= std::exchange(lines.count, 1);
  TFMT_ASSIGN_OR_RETURN(uint8_t* const copy, Note(lines));
  if (lines.count == 1 && block_bytes_ > CurrentTuning().stream_traffic / 4) {
    CopyPastCache(lines.first, copy, lines.bytes);
    return absl::OkStatus();
  }
  for (int64_t i = 0; i < lines.count; ++i)
    std::memcpy(copy + i * lines.bytes, lines.first + i * lines.pitch, lines.bytes);
  return absl::OkStatus();
}

absl::Status OldBytes::Keep(const Band& band) {
  for (int tile = 0; tile < std::ssize(band.planes().encoding().tiles); ++tile) {
    for (const ByteLines& lines : band.LinesOf(tile)) TFMT_RETURN_IF_ERROR(Keep(lines));
  }
  return absl::OkStatus();
}

void OldBytes::Restore() const {
  for (auto kept = copies_.rbegin(); kept != copies_.rend(); ++kept) {
    const auto& [lines, copy] = *kept;
    for (int64_t i = 0; i < lines.count; ++i)
      std::memcpy(lines.first + i * lines.pitch, copy + i * lines.bytes, lines.bytes);
  }
}

}  // namespace tfmt
