// What a file may hold. docs/archives.md lists these for users.

#ifndef TFMT_IO_FILE_LIMITS_H_
#define TFMT_IO_FILE_LIMITS_H_

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace tfmt {

inline constexpr int64_t kMaxTensors = 2'000'000;
inline constexpr int64_t kMaxNameBytes = 16 << 10;
inline constexpr int64_t kMaxVariants = 64;  // Of one tensor; and as many opaque forms.
inline constexpr int64_t kMaxShards = 10'000;
inline constexpr int64_t kMaxPieces = 10'000;       // Of one tensor.
inline constexpr int64_t kMaxSetMembers = 100'000;  // In all sets of a file.
inline constexpr int64_t kMaxEncodings = 256;       // Different ones in a file.
// Half of what a FlatBuffer may take, so that adding one more tensor never exceeds a FlatBuffer's
// limit.
inline constexpr int64_t kMaxIndexBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxJsonBytes = 100'000'000;  // The limit of the safetensors library.
// For the formats of all files that a process reads. Past it, a new format loses its name.
inline constexpr int64_t kMaxFormatBytes = 8 << 20;
inline constexpr int64_t kMaxGgufHeaderBytes = 128 << 20;  // And of typed metadata in any file.
inline constexpr int64_t kMaxGgufAlignment = 2 << 20;
inline constexpr int64_t kMaxMetadataKeys = 65'536;      // If they are typed.
inline constexpr int64_t kMaxMetadataItems = 8'000'000;  // In all arrays together.
inline constexpr int64_t kMaxMetadataDepth = 8;          // Of arrays in arrays.
inline constexpr int64_t kMaxConfigBytes = 32 << 20;     // For each JSON file that a folder edits.
inline constexpr int64_t kMaxSideFiles = 10'000;         // In a folder that is converted.
inline constexpr int64_t kMaxNpyHeaderBytes = 1 << 20;
// An npz file may expand to this size, or to this many times its own if that is more.
inline constexpr int64_t kFreeExpansionBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxExpansion = 200;

// `what` is plural: "tensors", "bytes in a name".
inline absl::Status CheckLimit(uint64_t count, int64_t limit, std::string_view what) {
  if (count <= static_cast<uint64_t>(limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(Cat(count, " ", what, " are past the limit of ", limit));
}

inline absl::Status CheckNameLength(uint64_t bytes) {
  return CheckLimit(bytes, kMaxNameBytes, "bytes in a name");
}

}  // namespace tfmt

#endif  // TFMT_IO_FILE_LIMITS_H_
