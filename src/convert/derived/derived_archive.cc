#include "convert/derived/derived_archive.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "convert/derived/exact_type.h"
#include "convert/derived/move_sources.h"
#include "convert/input_model.h"
#include "convert/output.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/gguf/gguf.h"
#include "layout/intern.h"
#include "tfmt/encoding.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// The encoding of quantized weights whose codes could not be moved. It has the bytes of plain f32,
// but rules treat it as they treat codes, so no value changes unless the user allows that.
absl::StatusOr<Layout> DecodedLayout(DimSpan shape) {
  TFMT_ASSIGN_OR_RETURN(
      auto format,
      NewEncodedFormat("decoded_weights", {}, "tile 1x1 4; field q f32 @0; code q; fit none"));
  return Layout::Create(DType::kF32, shape, InternFormat(std::move(format)));
}

class Deriver {
 public:
  Deriver(const Archive& input, const Archive& computed, bool is_folder)
      : sources_(std::make_shared<MoveSources>(MoveSources{input, computed})),
        before_(ArchiveInternals::CatalogOf(input)),
        is_folder_(is_folder) {
    catalog_.chunk_bytes = before_.chunk_bytes;
    catalog_.sources = before_.sources;
    catalog_.shards = before_.shards;
    catalog_.payloads = before_.payloads;
    catalog_.checksums = before_.checksums;
  }

  absl::Status Add(const DerivedTensor& tensor) {
    TFMT_RETURN_IF_ERROR(CheckSources(tensor));
    const bool has_codes = std::ranges::any_of(tensor.moves, [&](const ValueMove& move) {
      return sources_->LayoutOf(move.source).is_encoded();
    });
    const DType own =
        tensor.moves.empty() ? DType::kF32 : sources_->LayoutOf(tensor.moves[0].source).dtype();
    TFMT_ASSIGN_OR_RETURN(
        const Layout plain,
        Layout::Create(tensor.dtype.value_or(has_codes ? DType::kF32 : own), tensor.shape));
    if (!has_codes || tensor.dtype || plain.rank() < 2) {
      AddMoved(tensor, plain, plain);
      return absl::OkStatus();
    }
    const std::string& first = tensor.moves[0].source;
    TFMT_ASSIGN_OR_RETURN(const ExactType exact,
                          FindExactType(sources_->Holding(first), tensor.shape, tensor.moves));
    if (exact.layout) {
      AddMoved(tensor, *exact.layout, *exact.layout);
      return absl::OkStatus();
    }
    if (is_folder_) {
      TFMT_ASSIGN_OR_RETURN(const bool added, AddAsTransposedView(tensor));
      if (added) return absl::OkStatus();
    }
    inexact_[exact.why_none].push_back(tensor.name);
    if (StretchOfInput(tensor) != nullptr && sources_->LayoutOf(first).shape() == plain.shape()) {
      catalog_.names.push_back(tensor.name);
      catalog_.entries.push_back(sources_->EntryOf(first));
      return absl::OkStatus();
    }
    TFMT_ASSIGN_OR_RETURN(const Layout decoded, DecodedLayout(tensor.shape));
    AddMoved(tensor, decoded, plain);
    return absl::OkStatus();
  }

  absl::Status CheckAllAreExact() const {
    if (inexact_.empty()) return absl::OkStatus();
    constexpr size_t kMostNames = 3;
    std::string text;
    for (const auto& [why, names] : inexact_) {
      text += text.empty() ? "" : "; nor for ";
      for (size_t i = 0; i < std::min(names.size(), kMostNames); ++i)
        text += Cat(i > 0 ? ", " : "", Quoted(names[i]));
      if (names.size() > kMostNames)
        text += " and " + CountText(std::ssize(names) - int64_t{kMostNames}, "other tensor");
      text += ", because " + why;
    }
    return Invalid("GGUF has no exact type for ", text,
                   "; quantize them again (--requantize, with --format q8_0 or --mix Q4_K_M), or "
                   "decode them (--dtype f32)");
  }

  Catalog Finish() && { return std::move(catalog_); }

 private:
  absl::Status CheckSources(const DerivedTensor& tensor) const {
    for (const ValueMove& move : tensor.moves) {
      const Archive& archive = sources_->Holding(move.source);
      TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, archive.Describe(move.source));
      if (stored.unknown) {
        return absl::UnimplementedError(Cat("tfmt cannot decode the type ", stored.unknown->dtype,
                                            " of its source ", Quoted(move.source)));
      }
      if (stored.layout.element_count() == 0) return Invalid(Quoted(move.source), " is empty");
      if (&archive != &sources_->Holding(tensor.moves[0].source))
        return Invalid("it joins computed arrays with those of the input");
    }
    return absl::OkStatus();
  }

  // The tensor's only move, if that takes all its elements from one stretch of an input's tensor.
  const ValueMove* StretchOfInput(const DerivedTensor& tensor) const {
    if (tensor.moves.size() != 1) return nullptr;
    const ValueMove& move = tensor.moves[0];
    const int64_t count = Layout::Create(DType::kU8, tensor.shape)->element_count();
    const bool is_inside =
        move.from >= 0 && move.from + count <= sources_->LayoutOf(move.source).element_count();
    return sources_->input.Contains(move.source) && move.is_stretch() &&
                   move.element_count() == count && is_inside
               ? &move
               : nullptr;
  }

  // The bytes of the input's files that are the tensor in `layout`, if there are any.
  std::optional<Catalog::Payload> LyingPayload(const DerivedTensor& tensor,
                                               const Layout& layout) const {
    const ValueMove* move = StretchOfInput(tensor);
    if (move == nullptr || layout.element_count() == 0) return std::nullopt;
    const Catalog::Entry& entry = sources_->EntryOf(move->source);
    const Layout& stored = *entry.variants[0].layout;
    Catalog::Payload payload = before_.payloads[entry.variants[0].payload];
    const auto alike = Layout::Create(layout.dtype(), stored.shape(), layout.format());
    if (!alike.ok() || *alike != stored || entry.optional_attributes != nullptr || payload.decode ||
        before_.chunk_bytes > 0 || BitWidth(layout.dtype()) < 8)
      return std::nullopt;
    const int64_t block = BlockSizeOf(layout);
    payload.size = layout.size_bytes();
    payload.offset += move->from / block * (payload.size / (layout.element_count() / block));
    return payload;
  }

  // Some plain weights of a folder are (inputs, outputs), and are transposed again when they are
  // quantized. As a view of the codes in their old order, they can then keep those.
  absl::StatusOr<bool> AddAsTransposedView(DerivedTensor tensor) {
    std::optional<std::vector<ValueMove>> moves = TransposedMoves(tensor.moves, tensor.shape);
    if (!moves) return false;
    const size_t rank = tensor.shape.size();
    tensor.moves = *std::move(moves);
    std::swap(tensor.shape[rank - 2], tensor.shape[rank - 1]);
    TFMT_ASSIGN_OR_RETURN(const ExactType exact,
                          FindExactType(sources_->input, tensor.shape, tensor.moves));
    if (!exact.layout) return false;
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[rank - 2], order[rank - 1]);
    // The view is taken of a tensor that is never read.
    const Storage nowhere = Storage::Borrow(&tensor, exact.layout->size_bytes());
    TFMT_ASSIGN_OR_RETURN(const Tensor outline, Tensor::Wrap(*exact.layout, nowhere));
    TFMT_ASSIGN_OR_RETURN(const Tensor view, Permute(outline, order));
    AddMoved(tensor, view.layout(), *exact.layout);
    return true;
  }

  Catalog::Payload GatheredPayload(const std::vector<ValueMove>& all, const Layout& layout,
                                   const Layout& gathered) const {
    const auto moves = std::make_shared<const std::vector<ValueMove>>(all);
    Catalog::Payload payload = {.size = gathered.size_bytes()};
    payload.decode = [=, sources = sources_]() -> absl::StatusOr<Storage> {
      TFMT_ASSIGN_OR_RETURN(const Tensor whole, sources->Gathered(gathered, *moves));
      return whole.storage();
    };
    const bool is_view = layout.rank() > 1 && layout.strides() != gathered.strides();
    if (is_view || layout.rank() < 2) return payload;
    payload.decode_rows = [gathered, moves, sources = sources_, format = layout.format()](
                              int64_t first, int64_t count) -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(const Tensor rows,
                            sources->GatheredRows(gathered, *moves, {first, count}));
      TFMT_ASSIGN_OR_RETURN(const Layout own, Layout::Create(rows.dtype(), rows.shape(), format));
      return Tensor::Wrap(own, rows.storage());
    };
    return payload;
  }

  // `gathered` has the bytes of `layout`.
  void AddMoved(const DerivedTensor& tensor, const Layout& layout, const Layout& gathered) {
    std::optional<Catalog::Payload> payload = LyingPayload(tensor, gathered);
    if (!payload) payload = GatheredPayload(tensor.moves, layout, gathered);
    // A large model has few different layouts.
    std::shared_ptr<const Layout>& shared = layouts_[Cat(layout.ToString(), layout.strides())];
    if (shared == nullptr) shared = std::make_shared<Layout>(layout);
    catalog_.Add(tensor.name, shared, *std::move(payload));
  }

  std::shared_ptr<const MoveSources> sources_;
  const Catalog& before_;
  bool is_folder_;
  Catalog catalog_;
  std::map<std::string, std::shared_ptr<const Layout>> layouts_;
  std::map<std::string, std::vector<std::string>> inexact_;  // The names for each reason.
};

absl::StatusOr<Config> ReadPlainConfig(const std::string& folder) {
  TFMT_ASSIGN_OR_RETURN(Config config, Config::Read(Cat(folder, "/", kConfigFile)));
  if (config.empty()) return Invalid(Quoted(folder), " is no folder with a ", kConfigFile);
  TakeQuantization(config);
  return config;
}

absl::Status MakeFolder(const std::string& path, Catalog& catalog) {
  std::error_code ignored;
  auto folder = std::make_shared<ModelFolder>();
  folder->path = std::filesystem::absolute(path, ignored);
  folder->gives_weights = false;
  TFMT_ASSIGN_OR_RETURN(folder->config, ReadPlainConfig(path));
  catalog.type = FileType::kFolder;
  catalog.folder = std::move(folder);
  return absl::OkStatus();
}

absl::Status MakeGguf(const Archive& computed, Catalog& catalog) {
  TFMT_ASSIGN_OR_RETURN(TypedMetadata metadata, computed.typed_metadata());
  // The converter took all weights for plain ones.
  GgufFileType file_type;
  const Layout no_codes = *Layout::Create(DType::kF32, {});
  for (const Catalog::Entry& entry : catalog.entries) {
    const Layout& layout = *entry.variants[0].layout;
    if (layout.is_encoded()) file_type.Count(no_codes, layout);
  }
  file_type.Update(metadata);
  catalog.type = FileType::kGguf;
  catalog.typed_metadata = std::make_shared<TypedMetadata>(std::move(metadata));
  return absl::OkStatus();
}

// All that the derived values depend on, so that a conversion is resumed only with the same.
absl::StatusOr<std::string> RecipeOf(const Derivation& derivation) {
  std::string recipe;
  for (const DerivedTensor& tensor : derivation.tensors) {
    recipe += Cat(tensor.name, tensor.shape, "\n");
    for (const ValueMove& move : tensor.moves) {
      recipe += Cat(move.source, Dims{move.from, move.to});
      for (const auto& [size, from, to] : move.digits) recipe += Cat(Dims{size, from, to});
    }
  }
  for (const std::string& name : derivation.computed.names()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor values, ValuesOrBytes(derivation.computed, name));
    TFMT_ASSIGN_OR_RETURN(const std::string hash, ContentHash(values));
    recipe += name + hash;
  }
  return recipe;
}

}  // namespace

absl::StatusOr<Archive> Derive(const Archive& input, const Derivation& derivation) {
  Deriver deriver(input, derivation.computed, !derivation.folder.empty());
  TFMT_RETURN_IF_ERROR(WatchInputs({&input}, [&] {
    for (const DerivedTensor& tensor : derivation.tensors)
      TFMT_RETURN_IF_ERROR(Within("tensor " + Quoted(tensor.name), deriver.Add(tensor)));
    return absl::OkStatus();
  }));
  if (derivation.needs_exact_types) TFMT_RETURN_IF_ERROR(deriver.CheckAllAreExact());
  TFMT_ASSIGN_OR_RETURN(const std::string recipe, RecipeOf(derivation));
  Catalog catalog = std::move(deriver).Finish();
  catalog.notes = derivation.notes;
  TFMT_RETURN_IF_ERROR(derivation.folder.empty() ? MakeGguf(derivation.computed, catalog)
                                                 : MakeFolder(derivation.folder, catalog));
  return ArchiveInternals::FromCatalog(std::move(catalog), input, recipe);
}

absl::StatusOr<Way> WayOf(const Archive& input, const std::string& output) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, StrictOutputType(output));
  const InputModel model(input);
  if (type == FileType::kGguf && !model.config().empty()) return Way::kToGguf;
  return type == FileType::kFolder && model.IsForLlamaCpp() ? Way::kToFolder : Way::kNeither;
}

absl::StatusOr<std::string> PlainConfigOf(const std::string& folder) {
  TFMT_ASSIGN_OR_RETURN(const Config config, ReadPlainConfig(folder));
  return config.ToString();
}

}  // namespace tfmt
