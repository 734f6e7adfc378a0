// GGUF: typed metadata, a record for each tensor, and then the tensors' bytes, each aligned. A
// large model may be split into several such files.
//
// A record lists its extents from the innermost axis outwards, and gives its type as a number. So
// the extents (576, 1536) with the type 2 become a tensor of shape (1536, 576) in the encoding
// q4_0. The record does not give a size. That follows from the encoding: 1,536 rows of 18 blocks of
// 18 bytes. The reader checks that those end before the next tensor starts, and they are then used
// as they lie.

#ifndef TFMT_IO_FOREIGN_GGUF_GGUF_H_
#define TFMT_IO_FOREIGN_GGUF_GGUF_H_

#include <map>
#include <string>
#include <vector>

#include "io/catalog.h"
#include "io/foreign/export.h"

namespace tfmt {

inline constexpr std::string_view kGgufMagic = "GGUF";

// `path` is empty for bytes in memory. The first file of a split model gives the whole model.
absl::StatusOr<Catalog> ReadGgufCatalog(const std::shared_ptr<const Source>& file,
                                        const std::string& path);

// The number that GGUF has for the tensor's type. Refuses a tensor that GGUF cannot hold.
absl::StatusOr<uint32_t> GgufTypeOf(const Export& tensor);

// Makes every refusal that a save makes before it writes, and writes nothing. Returns the bytes
// of the file, or of all its splits.
absl::StatusOr<int64_t> CheckGgufSave(const ExportTarget& target,
                                      const std::vector<Export>& tensors);

absl::Status PlanGguf(PlannedSave& save);

// Whether the metadata is that of a model for llama.cpp. Other programs, such as the runtimes of
// diffusion models, also name an architecture, but do not count its blocks.
bool IsLlamaCppModel(const TypedMetadata& metadata);

// Refuses the names, ranks and metadata that llama.cpp would not read, unless the input had them
// already. `metadata` is what the file will have.
absl::Status CheckGgmlReads(const ExportTarget& target, const TypedMetadata& metadata,
                            const std::vector<Export>& tensors);

// ComfyUI's files store some tensors in a shape that blocks fit, and keep the original shape under
// the key "comfy.gguf.orig_shape.NAME".

// Gives the tensors of an output that is not GGUF their original shapes, and removes those keys.
absl::Status RestoreOriginalShapes(ExportTarget& target, std::vector<Export>& tensors);
// Renames those keys with their tensors.
void RenameOriginalShapes(ExportTarget& target);

// The types of tensors.

// The number of the type that has this dtype, or this encoding or a repack of it.
std::optional<uint32_t> GgmlTypeNumber(const Layout& layout);
// The encoding that `format` is, or is a repack of, if GGUF has that.
std::optional<Format> GgmlFormatOf(Format format);
// The dtype and the format of a type, unless tfmt lacks it. Old files also have repacks.
std::optional<std::pair<DType, Format>> GgmlTypeOfNumber(uint32_t number);
// What an UnknownArray calls such a type, and back.
std::string UnknownGgmlTypeName(uint32_t number);
std::optional<uint32_t> UnknownGgmlTypeNumber(std::string_view name);

// Keeps the keys general.file_type and general.quantization_version true while tensors change their
// types.
class GgufFileType {
 public:
  void Count(const Layout& before, const Layout& after);
  // If a type changed, the file type then names the type that most weights have. A quantized model
  // gets both keys if it lacks them.
  void Update(TypedMetadata& metadata) const;

 private:
  bool changed_ = false;
  bool quantized_ = false;
  std::map<std::optional<uint32_t>, int64_t> weights_;  // By the number of their type.
};

// The keys that readers and writers act on.

inline constexpr char kArchitectureKey[] = "general.architecture";
inline constexpr char kAlignmentKey[] = "general.alignment";
inline constexpr char kSplitNumberKey[] = "split.no";
inline constexpr char kSplitCountKey[] = "split.count";
inline constexpr char kSplitTensorsKey[] = "split.tensors.count";

absl::StatusOr<int64_t> GgufAlignment(const TypedMetadata& metadata);

// "model-00002-of-00003.gguf", for the `number` 1. `path` may be "model.gguf" or the first split.
std::string SplitPath(const std::string& path, int64_t number, int64_t count);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_GGUF_GGUF_H_
