// Writing a .tfmt archive.

#include <algorithm>
#include <map>
#include <unordered_map>

#include "io/archive/file_writer.h"
#include "io/file_limits.h"
#include "io/pieces.h"
#include "io/system/checksum.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/payload_writer.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"
#include "ops/reorder.h"
#include "ops/sequence.h"
#include "tensor/quantization.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// The layouts of the variants, each once.
absl::StatusOr<std::vector<Layout>> VariantLayouts(const Tensor& tensor, const StoreAs& as) {
  std::vector<Layout> layouts;
  for (const Layout& asked :
       as.layouts.empty() ? absl::MakeConstSpan(&tensor.layout(), 1) : as.layouts) {
    TFMT_ASSIGN_OR_RETURN(Layout stored, StoredLayout(asked));
    if (stored.shape() != tensor.shape() ||
        (!layouts.empty() && stored.dtype() != layouts[0].dtype())) {
      return Invalid("the variant ", stored.ToString(), " differs in shape or dtype from ",
                     (layouts.empty() ? tensor.layout() : layouts[0]).ToString());
    }
    if (std::count(layouts.begin(), layouts.end(), stored) == 0)
      layouts.push_back(std::move(stored));
    TFMT_RETURN_IF_ERROR(CheckLimit(layouts.size(), kMaxVariants, "variants"));
  }
  return layouts;
}

// Variants must have the same values. So floats are quantized once, and the rest follow exactly.
absl::StatusOr<Tensor> ValuesOfAllVariants(const Tensor& tensor,
                                           const std::vector<Layout>& layouts) {
  const auto encoded =
      std::find_if(layouts.begin(), layouts.end(), std::mem_fn(&Layout::is_encoded));
  if (layouts.size() == 1 || encoded == layouts.end() || tensor.layout().is_encoded() ||
      tensor.quantization() != nullptr) {
    return tensor;
  }
  if (encoded == layouts.begin()) return To(tensor, *encoded);
  return Invalid(
      "a variant in ", encoded->format().name(),
      " would have other values than the first one; make the encoding the tensor's format");
}

class TfmtWriter final : public FileWriter {
 public:
  TfmtWriter(std::shared_ptr<AtomicFile> file, Metadata metadata, std::optional<int64_t> shard_size,
             bool is_part)
      : file_(std::move(file)), stream_(*file_, shard_size), is_part_(is_part) {
    catalog_.chunk_bytes = kChecksumChunkBytes;
    catalog_.metadata = std::move(metadata);
  }

  absl::Status Add(std::string_view name, const Tensor& tensor, const StoreAs& as) override {
    return AddEntry(name, tensor, as).status();
  }

  absl::Status AddSequences(std::string_view name, const SequenceBatch& batch,
                            const StoreAs& as) override {
    TFMT_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(name)), CheckSequences(batch)));
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry * entry, AddEntry(name, batch.data, as));
    entry->EditAttributes().sequences = {batch.order, batch.lengths, batch.beams,
                                         batch.padding_value};
    return absl::OkStatus();
  }

  absl::Status AddUnknown(std::string_view name, const UnknownArray& array,
                          const Tensor& bytes) override {
    TFMT_RETURN_IF_ERROR(Within(Cat("the dtype of tensor ", Quoted(name)), CheckName(array.dtype)));
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry * entry, AddEntry(name, bytes, {}));
    entry->EditAttributes().unknown = array;
    return absl::OkStatus();
  }

  absl::Status AddPiece(std::string_view name, const Tensor& piece, DimSpan origin,
                        DimSpan shape) override {
    const auto found = by_name_.find(std::string(name));
    if (found == by_name_.end()) TFMT_RETURN_IF_ERROR(CheckNewName(name));
    TFMT_ASSIGN_OR_RETURN(const Layout whole, Layout::Create(piece.dtype(), shape));
    TFMT_RETURN_IF_ERROR(CheckBox(origin, piece.shape(), shape));
    if (piece.quantization() != nullptr || piece.layout().is_encoded())
      return Invalid("a piece cannot be quantized or encoded");
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry entry, WriteEntry(piece, {}));
    if (piece.shape() != shape || whole.element_count() == 0) {
      entry.EditAttributes().pieces = {{Dims(origin.begin(), origin.end()), entry.variants[0]}};
      entry.variants = {{std::make_shared<Layout>(whole), catalog_.payloads.size()}};
      catalog_.payloads.emplace_back();
    }
    if (found != by_name_.end()) return catalog_.entries[found->second].AddPieces(entry);
    Insert(name, std::move(entry));
    return absl::OkStatus();
  }

  absl::Status AddSet(std::string_view name, const TensorSet& set, const Storage& buffer) override {
    TFMT_RETURN_IF_ERROR(
        CheckLimit(members_ + set.layouts().size(), kMaxSetMembers, "members of sets"));
    // A copy, since the gaps between the members may hold anything.
    TFMT_ASSIGN_OR_RETURN(const Layout bytes, Layout::Create(DType::kU8, {set.size_bytes()}));
    TFMT_ASSIGN_OR_RETURN(const Tensor clean, Tensor::Zeros(bytes));
    TFMT_ASSIGN_OR_RETURN(const Layout grid, Layout::Create(DType::kU8, set.grid()));
    for (int64_t cell = 0; cell < grid.element_count(); ++cell) {
      if (!set.layouts()[cell]) continue;
      const Dims index = *grid.IndexOfFlat(cell);
      TFMT_ASSIGN_OR_RETURN(const Tensor member, set.Get(buffer, index));
      TFMT_RETURN_IF_ERROR(Reorder(member, *set.Get(clean.storage(), index)));
    }
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry * entry, AddEntry(name, clean, {}));
    entry->EditAttributes().set = set;
    members_ += set.layouts().size();
    return absl::OkStatus();
  }

  absl::Status AddOpaque(std::string_view name, std::string_view key,
                         const Storage& bytes) override {
    TFMT_RETURN_IF_ERROR(CheckName(key));
    const auto found = by_name_.find(std::string(name));
    if (found == by_name_.end())
      return Invalid("add tensor ", Quoted(name), " before its opaque form");
    if (catalog_.entries[found->second].attributes().unknown)
      return Invalid("an array of unknown dtype has no opaque forms");
    auto& opaque = catalog_.entries[found->second].EditAttributes().opaque;
    TFMT_RETURN_IF_ERROR(CheckLimit(opaque.size() + 1, kMaxVariants, "opaque forms"));
    for (const auto& [taken, payload] : opaque) {
      if (taken == key) return Invalid("tensor ", Quoted(name), " already has ", Quoted(key));
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor, BytesAsTensor(bytes));
    TFMT_ASSIGN_OR_RETURN(const size_t payload, WritePayload({tensor, tensor.layout()}));
    opaque.emplace_back(key, payload);
    return absl::OkStatus();
  }

  absl::Status SetTypedMetadata(TypedMetadata metadata) override {
    if (is_part_) return Invalid("a part has no metadata; JoinParts gives the archive its own");
    catalog_.metadata.clear();
    catalog_.typed_metadata = std::make_shared<TypedMetadata>(std::move(metadata));
    return absl::OkStatus();
  }

  absl::Status Commit() override {
    TFMT_RETURN_IF_ERROR(stream_.Align().status());
    for (size_t i = 0; i < catalog_.names.size() && !is_part_; ++i) {
      const Catalog::Entry& entry = catalog_.entries[i];
      if (entry.attributes().pieces.empty()) continue;
      TFMT_RETURN_IF_ERROR(
          Within(Cat("tensor ", Quoted(catalog_.names[i])), CheckEntry(catalog_, entry)));
    }
    return CommitArchive(*file_, catalog_, is_part_ ? kShardGranule : 1);
  }

 private:
  // Where an earlier payload came from.
  struct Origin {
    bool owned;
    std::weak_ptr<void> owner;
    size_t payload;
  };

  absl::StatusOr<Catalog::Entry*> AddEntry(std::string_view name, const Tensor& tensor,
                                           const StoreAs& as) {
    TFMT_RETURN_IF_ERROR(CheckNewName(name));
    absl::StatusOr<Catalog::Entry> entry = WriteEntry(tensor, as);
    if (!entry.ok()) return Within(Cat("tensor ", Quoted(name)), entry.status());
    return Insert(name, *std::move(entry));
  }

  absl::Status CheckNewName(std::string_view name) const {
    TFMT_RETURN_IF_ERROR(CheckName(name));
    if (by_name_.contains(std::string(name)))
      return Invalid("the name ", Quoted(name), " is taken");
    return CheckLimit(catalog_.names.size() + 1, kMaxTensors, "tensors");
  }

  Catalog::Entry* Insert(std::string_view name, Catalog::Entry entry) {
    by_name_.emplace(name, catalog_.entries.size());
    catalog_.names.emplace_back(name);
    return &catalog_.entries.emplace_back(std::move(entry));
  }

  absl::StatusOr<Catalog::Entry> WriteEntry(const Tensor& tensor, const StoreAs& as) {
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> layouts, VariantLayouts(tensor, as));
    const Quantization* quantization =
        layouts[0].dtype() == tensor.dtype() ? tensor.quantization() : nullptr;
    std::optional<Tensor> outline;
    if (as.quantization) {
      TFMT_ASSIGN_OR_RETURN(outline, Outline(layouts[0]));
      TFMT_ASSIGN_OR_RETURN(outline, outline->WithQuantization(*as.quantization));
      quantization = outline->quantization();
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor values, ValuesOfAllVariants(tensor, layouts));
    Catalog::Entry entry;
    for (const Layout& layout : layouts) {
      TFMT_ASSIGN_OR_RETURN(entry.variants.emplace_back(),
                            WriteArray(values, layout, as.quantization ? quantization : nullptr));
    }
    if (quantization != nullptr) {
      const auto parts = PartsOf(outline ? *outline : tensor);
      for (size_t i = 1; i < parts.size(); ++i) {
        TFMT_ASSIGN_OR_RETURN(const Layout stored, StoredLayout(parts[i]->layout()));
        TFMT_ASSIGN_OR_RETURN(entry.EditAttributes().parameters.emplace_back(),
                              WriteArray(*parts[i], stored, nullptr));
      }
      entry.EditAttributes().groups = quantization->groups;
    }
    if (!tensor.axis_names().empty()) entry.EditAttributes().axis_names = tensor.axis_names();
    if (tensor.compute_dtype() != tensor.dtype())
      entry.EditAttributes().compute_dtype = tensor.compute_dtype();
    return entry;
  }

  absl::StatusOr<size_t> WritePayload(Slabs slabs) {
    TFMT_ASSIGN_OR_RETURN(const int64_t offset, stream_.Align());
    Catalog::Payload payload = {offset, 0, 0, catalog_.checksums.size()};
    TFMT_RETURN_IF_ERROR(ForEachChunk(std::move(slabs), [&](const std::byte* chunk, int64_t size) {
      catalog_.checksums.push_back(Checksum(chunk, size));
      payload.size += size;
      return stream_.Append(chunk, size);
    }));
    catalog_.payloads.push_back(std::move(payload));
    return catalog_.payloads.size() - 1;
  }

  // The caller may have changed the memory since it was written, so its place alone proves nothing.
  bool StillHolds(const Origin& origin, Slabs slabs) const {
    if (origin.owned && origin.owner.expired()) return false;
    size_t next = catalog_.payloads[origin.payload].first_checksum;
    const auto compare = [&](const std::byte* chunk, int64_t size) {
      return Checksum(chunk, size) == catalog_.checksums[next++] ? absl::OkStatus()
                                                                 : absl::CancelledError();
    };
    return ForEachChunk(std::move(slabs), compare).ok();
  }

  absl::StatusOr<Catalog::Array> WriteArray(const Tensor& tensor, const Layout& stored,
                                            const Quantization* quantization) {
    std::shared_ptr<const Layout>& layout =
        layouts_[Cat(stored.ToString(), stored.map().ToString())];
    if (layout == nullptr || *layout != stored) {
      // A plug-in's layout might be one that no reader takes.
      TFMT_RETURN_IF_ERROR(DeserializeLayout(SerializeLayout(stored)).status());
      layout = std::make_shared<Layout>(stored);
    }
    std::vector<Origin>& earlier = origins_[{
        tensor.layout().is_encoded() ? tensor.storage().data + tensor.layout().byte_range().first
                                     : tensor.data(),
        stored.size_bytes()}];
    for (const Origin& origin : earlier) {
      if (StillHolds(origin, {tensor, stored, quantization}))
        return Catalog::Array{layout, origin.payload};
    }
    TFMT_ASSIGN_OR_RETURN(const size_t payload, WritePayload({tensor, stored, quantization}));
    // A buffer that is filled again and again must not make each tensor slower to add.
    if (std::ssize(earlier) == kMaxVariants) earlier.clear();
    const std::shared_ptr<void>& owner = tensor.storage().owner;
    earlier.push_back({owner.use_count() > 0, owner, payload});
    return Catalog::Array{layout, payload};
  }

  std::shared_ptr<AtomicFile> file_;
  PayloadStream stream_;
  Catalog catalog_;
  size_t members_ = 0;
  bool is_part_;
  std::unordered_map<std::string, size_t> by_name_;
  std::unordered_map<std::string, std::shared_ptr<const Layout>> layouts_;
  std::map<std::pair<const void*, int64_t>, std::vector<Origin>> origins_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileWriter>> CreateTfmtWriter(const ExportTarget& target,
                                                             bool is_part) {
  Metadata text = target.is_typed ? Metadata() : AsText(target.metadata);
  TFMT_RETURN_IF_ERROR(target.is_typed ? EncodeTypedPairs(target.metadata).status()
                                       : CheckMetadata(text));
  TFMT_ASSIGN_OR_RETURN(const std::optional<int64_t> shard_size, ShardBytes(target.shard_size));
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<AtomicFile> file, target.OpenFile());
  // The index holds the shards' names, which start with this one.
  if (shard_size) TFMT_RETURN_IF_ERROR(Within("a sharded archive", CheckName(file->file_name())));
  const char blank_header[kHeaderBytes] = {};
  TFMT_RETURN_IF_ERROR(file->Append(blank_header, kHeaderBytes));
  auto writer = std::make_unique<TfmtWriter>(std::move(file), std::move(text), shard_size, is_part);
  if (target.is_typed) TFMT_RETURN_IF_ERROR(writer->SetTypedMetadata(target.metadata));
  return writer;
}

}  // namespace tfmt
