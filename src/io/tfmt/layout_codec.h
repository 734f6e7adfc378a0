// Layouts as FlatBuffers tables.

#ifndef TFMT_IO_TFMT_LAYOUT_CODEC_H_
#define TFMT_IO_TFMT_LAYOUT_CODEC_H_

#include <map>
#include <string>

#include "layout_generated.h"
#include "tfmt/layout.h"

namespace tfmt {

using KeyValues = flatbuffers::Vector<flatbuffers::Offset<fbs::KeyValue>>;

flatbuffers::Offset<KeyValues> EncodePairs(flatbuffers::FlatBufferBuilder& builder,
                                           const std::map<std::string, std::string>& pairs);
std::map<std::string, std::string> DecodePairs(const KeyValues* pairs);

// The layouts of one buffer share the table of each encoding, which these remember.
using WrittenEncodings = std::map<const Encoding*, flatbuffers::Offset<fbs::Encoding>>;
using ReadEncodings = std::map<std::tuple<const fbs::Encoding*, std::string, FormatParams>, Format>;

flatbuffers::Offset<fbs::Layout> EncodeLayout(flatbuffers::FlatBufferBuilder& builder,
                                              const Layout& layout, WrittenEncodings& written);

// `table` is part of a verified buffer.
absl::StatusOr<Layout> DecodeLayout(const fbs::Layout& table, ReadEncodings& read);

// The root table of `bytes`, which are aligned to 8, or null if they are not a valid buffer of it.
template <typename Root>
const Root* VerifiedRoot(const void* bytes, size_t size) {
  constexpr int kMaxDepth = 16;
  if (size < sizeof(uint64_t) || size >= FLATBUFFERS_MAX_BUFFER_SIZE) return nullptr;
  // Tables may be shared, and count each time; no honest buffer has more than this.
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(size);
  flatbuffers::Verifier verifier(static_cast<const uint8_t*>(bytes), size, kMaxDepth, max_tables);
  return verifier.VerifyBuffer<Root>(nullptr) ? flatbuffers::GetRoot<Root>(bytes) : nullptr;
}

// Element i of a vector of 8-byte numbers or structs. The verifier checks alignment only to 4.
template <typename T, typename Vector>
T ElementOf(const Vector& vector, size_t i) {
  T element;
  std::memcpy(static_cast<void*>(&element), vector.Data() + i * sizeof(T), sizeof(T));
  return element;
}

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_LAYOUT_CODEC_H_
