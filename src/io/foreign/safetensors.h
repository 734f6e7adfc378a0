// safetensors: the length of a JSON header, the header, then row-major payloads with no gaps.

#ifndef TFMT_IO_FOREIGN_SAFETENSORS_H_
#define TFMT_IO_FOREIGN_SAFETENSORS_H_

#include <string>
#include <vector>

#include "io/catalog.h"
#include "io/foreign/export.h"

namespace tfmt {

bool LooksLikeSafetensors(std::string_view start);
absl::StatusOr<Catalog> ReadSafetensorsCatalog(const std::shared_ptr<const Source>& file);

// A model.safetensors.index.json, with the files that it names. `read` reads one of those.
using CatalogReader =
    absl::FunctionRef<absl::StatusOr<Catalog>(const std::shared_ptr<const Source>&)>;
absl::StatusOr<Catalog> ReadSafetensorsIndex(const Source& file, const std::string& path,
                                             CatalogReader read);

// The name that safetensors has for the tensor's dtype.
absl::StatusOr<std::string> SafetensorsDType(const Export& tensor);

// Where a file has these tensors.
struct SafetensorsPlaces {
  std::vector<int64_t> offsets;  // In the order of the tensors, whatever their order in the file.
  int64_t size;                  // Of the file.
};
absl::StatusOr<SafetensorsPlaces> PlaceSafetensors(const std::vector<Export>& tensors,
                                                   const Metadata& metadata);
absl::Status WriteSafetensorsHeader(TemporaryFile& file, const std::vector<Export>& tensors,
                                    const Metadata& metadata);

absl::Status PlanSafetensors(PlannedSave& save);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_SAFETENSORS_H_
