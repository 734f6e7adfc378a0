#include "io/tfmt/stored_format.h"

#include "base/status.h"
#include "layout/intern.h"
#include "layout/swizzle.h"

namespace tfmt {
namespace {

class StoredFormat final : public TensorFormat {
 public:
  StoredFormat(const fbs::Layout& table, IndexMap map)
      : kind_(table.format()->kind()->str()),
        params_(DecodePairs(table.format()->params())),
        dtype_(static_cast<DType>(table.dtype())),
        map_(std::move(map)),
        span_(table.contiguous_span()),
        fingerprint_(map_.swizzle != nullptr ? 0 : table.offset_function()) {}

  std::string Identity() const {
    return Cat(dtype_, map_.shape, map_.ToString(), " ", span_, " ", fingerprint_);
  }

  std::string kind() const override { return kind_; }
  FormatParams params() const override { return params_; }
  std::string Spelling() const override { return Printable(TensorFormat::Spelling()); }

  absl::StatusOr<IndexMap> Lower(DType dtype, DimSpan shape) const override {
    if (dtype == dtype_ && shape == map_.shape) return map_;
    return Invalid("format ", Quoted(Spelling()), " needs its plug-in for another shape or dtype");
  }

  OffsetFunction MakeOffsetFunction(DType /*dtype*/, DimSpan /*shape*/) const override {
    return fingerprint_ == 0 ? OffsetFunction() : MissingFunction{fingerprint_};
  }

  int64_t SpanEnd(DType /*dtype*/, const IndexMap& map, int64_t touched_end) const override {
    return map.digits == map_.digits ? std::max(span_, touched_end) : touched_end;
  }

 private:
  std::string kind_;
  FormatParams params_;
  DType dtype_;
  IndexMap map_;
  int64_t span_;
  uint64_t fingerprint_;
};

}  // namespace

Format StandInFormat(const fbs::Layout& table, const IndexMap& map) {
  auto stored = std::make_unique<StoredFormat>(table, map);
  std::string identity = stored->Identity();
  return InternFormat(std::move(stored), std::move(identity));
}

}  // namespace tfmt
