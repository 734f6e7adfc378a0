#include "learn/black_box.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "tensor/host.h"
#include "tfmt/reorder.h"

namespace tfmt::learning {
namespace {

absl::Status AppendArray(const Tensor& array, Packed& packed) {
  TFMT_RETURN_IF_ERROR(CheckHost(array.storage()));
  if (array.layout().is_encoded() || array.quantization() != nullptr) {
    return Invalid(
        "it is encoded or quantized, so its bytes could mean two things; return its planes or its "
        "raw bytes");
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(array.dtype(), array.shape()));
  if (layout.size_bytes() == 0) return Invalid("it is empty, which no plane is; leave it out");
  TFMT_ASSIGN_OR_RETURN(const Tensor dense, Tensor::Zeros(layout));
  TFMT_RETURN_IF_ERROR(Reorder(array, dense));
  const auto* bytes = static_cast<const uint8_t*>(dense.data());
  packed.bytes.insert(packed.bytes.end(), bytes, bytes + layout.size_bytes());
  packed.starts.push_back(std::ssize(packed.bytes));
  packed.dtypes.push_back(array.dtype());
  return absl::OkStatus();
}

}  // namespace

int Packed::ArrayOf(int64_t byte) const {
  return static_cast<int>(std::ranges::upper_bound(starts, byte) - starts.begin()) - 1;
}

std::string Packed::BytesText(absl::FunctionRef<bool(int64_t)> holds) const {
  constexpr size_t kRangesShown = 3;
  std::vector<std::string> texts;
  for (int array = 0; array < count(); ++array) {
    std::vector<std::string> ranges;
    int64_t all = 0;
    int64_t more = 0;
    for (int64_t first = 0, end = 0; first < SizeOf(array); first = end + 1) {
      for (end = first; end < SizeOf(array) && holds(starts[array] + end);) ++end;
      all += end - first;
      if (ranges.size() == kRangesShown) {
        more += end - first;
      } else if (end > first) {
        ranges.push_back(end == first + 1 ? Cat(first) : Cat(first, "-", end - 1));
      }
    }
    if (all == 0) continue;
    texts.push_back(Cat(all == 1 ? "byte " : "bytes ", absl::StrJoin(ranges, ", "),
                        more > 0 ? Cat(" and ", more, " more") : "", " of array ", array));
  }
  return absl::StrJoin(texts, ", and ");
}

absl::StatusOr<Packed> BlackBox::Call(const Sample& sample, Extents shape) {
  TFMT_ASSIGN_OR_RETURN(const Tensor weights, source.TensorOf(sample, shape));
  const absl::StatusOr<std::vector<Tensor>> arrays = pack_(weights);
  if (!arrays.ok()) {
    return Invalid("the packer failed: ", arrays.status().message(), "; it was given the shape ",
                   ShapeText(shape), ", and must take every multiple of ", ShapeText(source.step));
  }
  if (arrays->empty() || arrays->size() > kMaxTiles)
    return Invalid("the packer must give from 1 to ", kMaxTiles, " arrays, not ", arrays->size());
  Packed packed;
  for (const Tensor& array : *arrays)
    TFMT_RETURN_IF_ERROR(Within(Cat("array ", packed.count()), AppendArray(array, packed)));
  if (!starts_.empty() && starts_.begin()->second.size() != packed.starts.size())
    return Invalid("the packer does not always give the same number of arrays");
  const std::vector<int64_t>& before =
      starts_.try_emplace({shape.rows, shape.columns}, packed.starts).first->second;
  for (int array = 0; array < packed.count(); ++array) {
    if (before[array + 1] == packed.starts[array + 1]) continue;
    return Invalid("the size of array ", array, " depends on the values: for the shape ",
                   ShapeText(shape), " it had ", before[array + 1] - before[array],
                   " bytes and then ", packed.SizeOf(array));
  }
  return packed;
}

absl::StatusOr<Packed> BlackBox::Pack(const Sample& sample, Extents shape) {
  absl::StatusOr<Packed> packed = Call(sample, shape);
  broke_ = broke_ || !packed.ok();
  return packed;
}

absl::Status BlackBox::CheckRepeats(const Sample& sample, Extents shape, const Packed& packed) {
  TFMT_ASSIGN_OR_RETURN(const Packed again, Pack(sample, shape));
  if (again.bytes == packed.bytes) return absl::OkStatus();
  broke_ = true;
  const auto differs = [&](int64_t i) { return again.bytes[i] != packed.bytes[i]; };
  return Invalid("the packer is not repeatable: for one tensor of shape ", ShapeText(shape),
                 ", two calls differ in ", packed.BytesText(differs),
                 ". If it leaves bytes unwritten, let it start from zeros");
}

absl::StatusOr<int64_t> BlackBox::SizeOf(int array, Extents shape) {
  const std::pair key(shape.rows, shape.columns);
  if (!starts_.contains(key))
    TFMT_RETURN_IF_ERROR(Pack(source.Draw(shape, Values::kTame, 0), shape).status());
  return starts_[key][array + 1] - starts_[key][array];
}

}  // namespace tfmt::learning
