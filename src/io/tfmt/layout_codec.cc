#include "io/tfmt/layout_codec.h"

#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "io/file_limits.h"
#include "io/tfmt/encoding_codec.h"
#include "io/tfmt/stored_format.h"
#include "layout/intern.h"
#include "layout/map_checks.h"
#include "layout/swizzle.h"
#include "tfmt/archive.h"

namespace tfmt {
namespace {

absl::Status CheckFormatSize(const fbs::Format& format) {
  constexpr size_t kLongestFormat = 4096;
  size_t bytes = format.kind()->size();
  if (format.params() != nullptr) {
    for (const fbs::KeyValue* pair : *format.params())
      bytes += 2 + pair->key()->size() + pair->value()->size();
  }
  return bytes <= kLongestFormat
             ? absl::OkStatus()
             : Invalid("a format's name is past the limit of ", kLongestFormat, " bytes");
}

// The dtype numbers of an encoded layout. Release 1.0 knows neither, so it does not take such a
// layout for floats, and release 1.1 refuses one with statements that it would overlook.
constexpr uint8_t kEncodedDType = 255;
constexpr uint8_t kExtendedDType = 254;

// The `offset_function` of a layout with XOR terms. No fingerprint is even, so the releases that
// know no terms refuse such a layout.
constexpr uint64_t kXorTermsMark = 2;

// Where the span of a swizzled layout ends, counted from offset 0.
int64_t SwizzledSpan(const Layout& layout) { return layout.offset() + layout.span().high_elem; }

// Returns the swizzle of the table's XOR terms, which is null if it has none.
absl::StatusOr<const Swizzle*> ReadXorTerms(const fbs::Layout& table) {
  constexpr size_t kMostLists = 10'000;
  const size_t count = table.xor_terms() != nullptr ? table.xor_terms()->size() : 0;
  if ((count > 0) != (table.offset_function() == kXorTermsMark)) {
    return Invalid("a layout must have XOR terms exactly if its offset_function is 2");
  }
  if (count == 0) return nullptr;
  if (table.encoding() != nullptr || table.view_of() != nullptr) {
    return Invalid("a layout with XOR terms can have no encoding and no view_of");
  }
  TFMT_RETURN_IF_ERROR(CheckLimit(count, kMaxXorTerms, "XOR terms"));
  std::vector<XorTerm> terms;
  for (const fbs::XorTerm* term : *table.xor_terms()) {
    terms.push_back({term->bits(), term->source(), term->target()});
  }
  TFMT_ASSIGN_OR_RETURN(const Swizzle* swizzle, Swizzle::OfTerms(terms, kMostLists));
  if (table.contiguous_span() >= 0 && table.contiguous_span() % swizzle->block != 0) {
    return Invalid("the XOR terms of a layout move elements within blocks of ", swizzle->block,
                   ", but its span of ", table.contiguous_span(), " ends inside one");
  }
  return swizzle;
}

// Two allowances, so that files of unknown kinds cannot use up that of the known ones.
InternAllowance for_known_kinds = {kMaxFormatBytes};
InternAllowance for_stand_ins = {kMaxFormatBytes};

absl::Status TooManyFormats() {
  return absl::ResourceExhaustedError(
      Cat("the formats that this process has read from files are past the limit of ",
          kMaxFormatBytes, " bytes"));
}

// The stored encoding is the truth. The registered kind of its name serves only if it agrees.
absl::StatusOr<Format> EncodedFormatOf(const fbs::Layout& table, ReadEncodings& read) {
  TFMT_RETURN_IF_ERROR(CheckFormatSize(*table.format()));
  const std::tuple key(table.encoding(), table.format()->kind()->str(),
                       DecodePairs(table.format()->params()));
  if (const auto known = read.find(key); known != read.end()) return known->second;
  TFMT_RETURN_IF_ERROR(CheckLimit(read.size() + 1, kMaxEncodings, "encodings"));
  const auto& [ignored, kind, params] = key;
  TFMT_ASSIGN_OR_RETURN(Encoding encoding, ReadEncodingTable(*table.encoding()));
  const InternAllowance::Scope charged(for_known_kinds);
  Format format = MakeFormat(kind, params).value_or(Format());
  if (!format.is_encoded() || !SameMeaning(*EncodingOf(format), encoding)) {
    const InternAllowance::Scope charged_apart(for_stand_ins);
    format = InternFormat(NewEncodedFormat(kind, params, std::move(encoding)));
  }
  if (!format.is_encoded()) return TooManyFormats();
  return read[key] = format;
}

absl::StatusOr<Layout> EncodedLayoutOf(const fbs::Layout& table, IndexMap map,
                                       ReadEncodings& read) {
  if (table.dtype() < kExtendedDType || table.whole_shape() == nullptr ||
      table.plane_offsets() == nullptr) {
    return Invalid(
        "an encoded layout needs the dtype 254 or 255, a whole shape and the offsets of its "
        "planes");
  }
  TFMT_ASSIGN_OR_RETURN(const Format format, EncodedFormatOf(table, read));
  Dims shape;
  for (size_t i = 0; i < std::min<size_t>(table.whole_shape()->size(), kMaxRank + 1); ++i) {
    shape.push_back(ElementOf<int64_t>(*table.whole_shape(), i));
  }
  TFMT_RETURN_IF_ERROR(CheckShape(shape));
  TFMT_ASSIGN_OR_RETURN(PlanePlacement placement, PlanePlacement::Contiguous(format, shape));
  bool fits = table.plane_offsets()->size() == placement.planes.size();
  for (int i = 0; fits && i < std::ssize(placement.planes); ++i) {
    const int64_t offset = placement.planes[i].offset =
        ElementOf<int64_t>(*table.plane_offsets(), i);
    fits = offset >= 0 && InLimit(offset);
    for (int k = 0; fits && k < i; ++k) {
      const int64_t other = placement.planes[k].offset;
      fits = offset >= other + placement.PlaneBytes(k) || other >= offset + placement.PlaneBytes(i);
    }
  }
  if (!fits)
    return Invalid("the planes of ", format.name(), " ", shape,
                   " do not each have a place of their own");
  map.placement = std::make_shared<PlanePlacement>(std::move(placement));
  return Layout::FromMap(DType::kF32, map, format, true);
}

// The map is the truth. A format that disagrees with it only loses its name.
absl::StatusOr<Layout> NameLayout(const fbs::Layout& table, const IndexMap& map) {
  const auto dtype = static_cast<DType>(table.dtype());
  TFMT_RETURN_IF_ERROR(CheckDType(dtype));
  TFMT_RETURN_IF_ERROR(CheckMap(map));
  TFMT_RETURN_IF_ERROR(CheckFormatSize(*table.format()));
  const InternAllowance::Scope charged(for_known_kinds);
  absl::StatusOr<Format> format =
      MakeFormat(table.format()->kind()->str(), DecodePairs(table.format()->params()));
  // It was a user's kind, before a built-in encoding had that name.
  if (format.ok() && format->is_encoded())
    format = Invalid("format ", format->name(), " was stored without an encoding");
  if (!format.ok() && table.contiguous_span() >= 0 && InLimit(table.contiguous_span())) {
    const InternAllowance::Scope charged_apart(for_stand_ins);
    format = StandInFormat(table, map);
  }
  if (table.offset_function() == 0 || map.swizzle != nullptr) {
    return Layout::FromMap(dtype, map, format.value_or(Format::Mapped()), table.owns_padding());
  }
  TFMT_RETURN_IF_ERROR(format.status());
  if (*format == Format::Mapped()) return TooManyFormats();
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::Create(dtype, map.shape, *format));
  // The plug-in may by now state the same order as XOR terms, which have the same fingerprint.
  const IndexMap& own = layout.map();
  if (own.swizzle != nullptr &&
      own.swizzle->Fingerprint(SwizzledSpan(layout)) == table.offset_function() &&
      own.digits == map.digits && own.offset == map.offset) {
    return layout;
  }
  return absl::FailedPreconditionError(Cat("format ", Quoted(format->name()),
                                           " no longer places elements as it did when this file "
                                           "was written; use that version of its plug-in"));
}

}  // namespace

flatbuffers::Offset<KeyValues> EncodePairs(flatbuffers::FlatBufferBuilder& builder,
                                           const std::map<std::string, std::string>& pairs) {
  std::vector<flatbuffers::Offset<fbs::KeyValue>> tables;
  for (const auto& [key, value] : pairs) {
    const auto key_at = builder.CreateString(key);
    const auto value_at = builder.CreateString(value);
    tables.push_back(fbs::CreateKeyValue(builder, key_at, value_at));
  }
  return builder.CreateVector(tables);
}

std::map<std::string, std::string> DecodePairs(const KeyValues* pairs) {
  std::map<std::string, std::string> result;
  if (pairs == nullptr) return result;
  for (const fbs::KeyValue* pair : *pairs) result.emplace(pair->key()->str(), pair->value()->str());
  return result;
}

flatbuffers::Offset<fbs::Layout> EncodeLayout(flatbuffers::FlatBufferBuilder& builder,
                                              const Layout& layout, WrittenEncodings& written) {
  const IndexMap& map = layout.map();
  std::vector<fbs::Axis> axes;
  std::vector<fbs::Digit> digits;
  axes.reserve(map.rank() + 1);
  digits.reserve(map.digits.size() + 1);
  for (int axis = 0; axis < map.rank(); ++axis) {
    axes.emplace_back(map.shape[axis], map.windows[axis].origin, map.windows[axis].step);
  }
  for (const Digit& digit : map.digits) digits.emplace_back(digit.size, digit.stride, digit.axis);
  // One statement each: the order of a call's arguments would be the compiler's choice.
  const auto kind = builder.CreateSharedString(layout.format()->kind());
  const auto params = EncodePairs(builder, layout.format()->params());
  const auto format = fbs::CreateFormat(builder, kind, params);
  const auto axes_at = builder.CreateVectorOfStructs(axes.data(), axes.size());
  const auto digits_at = builder.CreateVectorOfStructs(digits.data(), digits.size());
  if (const PlanePlacement* placement = map.placement.get()) {
    auto& encoding = written[&placement->encoding()];
    if (encoding.IsNull()) encoding = WriteEncodingTable(builder, placement->encoding());
    Dims offsets;
    for (const PlanePlacement::Plane& plane : placement->planes) offsets.push_back(plane.offset);
    const auto shape_at = builder.CreateVector(placement->shape.data(), placement->shape.size());
    const auto offsets_at = builder.CreateVector(offsets.data(), offsets.size());
    const uint8_t dtype = IsExtended(placement->encoding()) ? kExtendedDType : kEncodedDType;
    return fbs::CreateLayout(builder, dtype, format, axes_at, digits_at, map.offset, true, -1, 0, 0,
                             encoding, shape_at, offsets_at);
  }
  const Swizzle* swizzle = map.swizzle;
  uint64_t function = 0;
  flatbuffers::Offset<fbs::Layout> view_of;
  flatbuffers::Offset<flatbuffers::Vector<const fbs::XorTerm*>> terms_at;
  if (HasOffsetFunction(map)) {
    function = swizzle->Fingerprint(swizzle->block);
    if (!layout.is_contiguous()) {
      view_of = EncodeLayout(
          builder, *Layout::Create(swizzle->dtype, swizzle->shape, swizzle->format), written);
    }
  } else if (swizzle != nullptr) {
    function = kXorTermsMark;
    std::vector<fbs::XorTerm> terms;
    for (const XorTerm& term : swizzle->terms)
      terms.emplace_back(term.bits, term.source, term.target);
    terms_at = builder.CreateVectorOfStructs(terms);
  }
  const int64_t span = swizzle != nullptr ? SwizzledSpan(layout) : layout.span().high_elem;
  return fbs::CreateLayout(builder, static_cast<uint8_t>(layout.dtype()), format, axes_at,
                           digits_at, map.offset, layout.owns_padding(),
                           layout.is_contiguous() ? span : -1, function, view_of, 0, 0, 0,
                           terms_at);
}

absl::StatusOr<Layout> DecodeLayout(const fbs::Layout& table, ReadEncodings& read) {
  if (table.axes()->size() > kMaxRank || table.digits()->size() > kMaxDigits) {
    return Invalid("a layout has ", table.axes()->size(), " axes and ", table.digits()->size(),
                   " digits; the limits are ", kMaxRank, " and ", kMaxDigits);
  }
  IndexMap map;
  map.offset = table.offset();
  for (size_t i = 0; i < table.axes()->size(); ++i) {
    const auto axis = ElementOf<fbs::Axis>(*table.axes(), i);
    map.shape.push_back(axis.extent());
    map.windows.push_back({axis.origin(), axis.step()});
  }
  for (size_t i = 0; i < table.digits()->size(); ++i) {
    const auto digit = ElementOf<fbs::Digit>(*table.digits(), i);
    map.digits.push_back({digit.axis(), digit.size(), digit.stride()});
  }
  TFMT_ASSIGN_OR_RETURN(map.swizzle, ReadXorTerms(table));
  if (table.encoding() != nullptr) return EncodedLayoutOf(table, std::move(map), read);
  if (table.view_of() == nullptr) return NameLayout(table, map);
  TFMT_ASSIGN_OR_RETURN(const Layout whole, DecodeLayout(*table.view_of(), read));
  map.swizzle = whole.map().swizzle;
  return Layout::FromMap(static_cast<DType>(table.dtype()), map, Format::Mapped(),
                         table.owns_padding());
}

std::string SerializeLayout(const Layout& layout) {
  flatbuffers::FlatBufferBuilder builder;
  WrittenEncodings written;
  builder.Finish(EncodeLayout(builder, layout, written));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes) {
  std::vector<uint64_t> aligned(bytes.size() / sizeof(uint64_t) + 1);
  bytes.copy(reinterpret_cast<char*>(aligned.data()), bytes.size());
  const auto* table = VerifiedRoot<fbs::Layout>(aligned.data(), bytes.size());
  if (table == nullptr) return absl::DataLossError("these bytes are not a serialized layout");
  ReadEncodings read;
  return DecodeLayout(*table, read);
}

}  // namespace tfmt
