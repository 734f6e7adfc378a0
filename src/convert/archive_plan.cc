#include "convert/archive_plan.h"

#include <map>

#include "base/arithmetic.h"
#include "convert/decide.h"
#include "convert/decision_feed.h"
#include "convert/output.h"
#include "io/archive/internals.h"
#include "io/file_limits.h"
#include "io/foreign/export_jobs.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/payload_writer.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"
#include "ops/reorder.h"
#include "tensor/quantization.h"

namespace tfmt {
namespace {

// The groups that a decision which quantizes gives its tensor.
std::optional<Groups> GroupsOf(const Decision& decision) {
  const QuantizeOptions& options = *decision.quantize;
  if (!options.group_size) return std::nullopt;
  const int rank = decision.layout().rank();
  return Groups{(options.axis.value_or(rank > 1 ? 1 : 0) + rank) % rank, *options.group_size};
}

// Builds the index that the file will have, with zeros for its checksums. It puts the payloads
// where an ArchiveWriter would.
class IndexPlanner {
 public:
  IndexPlanner(const Archive& input, bool requantize, const ExportTarget& target, bool sharded)
      : input_(input), requantize_(requantize), end_(sharded ? 0 : kHeaderBytes) {
    catalog_.chunk_bytes = kChecksumChunkBytes;
    if (target.is_typed) {
      catalog_.typed_metadata = std::make_shared<TypedMetadata>(target.metadata);
    } else {
      catalog_.metadata = AsText(target.metadata);
    }
  }

  Catalog& catalog() { return catalog_; }
  int64_t end() const { return end_; }

  absl::Status Add(const Decision& decision) {
    TFMT_RETURN_IF_ERROR(CheckName(decision.name));
    TFMT_RETURN_IF_ERROR(CheckLimit(catalog_.names.size() + 1, kMaxTensors, "tensors"));
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry entry, EntryFor(decision));
    catalog_.names.push_back(decision.name);
    catalog_.entries.push_back(std::move(entry));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Catalog::Entry> EntryFor(const Decision& decision) {
    const Catalog::Entry& old = ArchiveInternals::EntryOf(input_, decision.source);
    Catalog::Attributes more = old.attributes();
    const std::optional<std::string> origin = OriginOf(decision, old);
    Catalog::Entry entry;
    TFMT_RETURN_IF_ERROR(CheckLimit(decision.layouts.size(), kMaxVariants, "variants"));
    for (const auto& layout : decision.layouts) {
      TFMT_ASSIGN_OR_RETURN(entry.variants.emplace_back(),
                            AddArray(*layout, origin, old.variants[0].layout.get()));
    }
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> parameters, OutputParameters(old, decision));
    more.pieces.clear();
    more.parameters.clear();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Catalog::Array* own = decision.quantize ? nullptr : &old.attributes().parameters[i];
      TFMT_ASSIGN_OR_RETURN(
          more.parameters.emplace_back(),
          AddArray(parameters[i], own ? std::optional(Cat(own->payload)) : std::nullopt,
                   own ? own->layout.get() : nullptr));
    }
    if (decision.quantize) more.groups = GroupsOf(decision);
    if (parameters.empty()) more.groups.reset();
    if (KeptOpaqueForms(input_, decision).empty()) more.opaque.clear();
    for (auto& [key, payload] : more.opaque)
      payload = AddPayload(ArchiveInternals::CatalogOf(input_).payloads[payload].size);
    if (old.optional_attributes != nullptr || decision.quantize) entry.EditAttributes() = more;
    return entry;
  }

  // A text that is the same for tensors whose values are, or nothing if they are made anew.
  std::optional<std::string> OriginOf(const Decision& decision, const Catalog::Entry& old) const {
    const Layout& stored = *old.variants[0].layout;
    const bool is_requantized = requantize_ && stored.is_encoded() &&
                                decision.layout().is_encoded() &&
                                decision.layout().format() != stored.format();
    if (decision.load || is_requantized || !old.attributes().pieces.empty()) return std::nullopt;
    std::string origin = Cat(old.variants[0].payload);
    const bool keeps_codes = decision.layout().dtype() == stored.dtype() && !decision.quantize;
    if (!keeps_codes) {
      for (const Catalog::Array& array : old.attributes().parameters)
        origin += Cat(" ", array.payload, array.layout->map().ToString());
      if (const std::optional<Groups>& g = old.attributes().groups)
        origin += Cat(Dims{g->axis, g->size, g->window.origin, g->window.step});
    }
    origin += HowItIsQuantized(decision);
    // Further variants follow from the first one's codes.
    if (decision.layouts.size() > 1 && decision.layout().is_encoded())
      origin += decision.layout().ToString();
    return origin;
  }

  size_t AddPayload(int64_t size) {
    catalog_.payloads.push_back({end_, size, 0, catalog_.checksums.size()});
    catalog_.checksums.resize(catalog_.checksums.size() + CeilDiv(size, catalog_.chunk_bytes));
    end_ = RoundUp(end_ + size, kPayloadAlignment);
    return catalog_.payloads.size() - 1;
  }

  // Arrays share a payload if they have one origin, and get the same bytes from it. It lies as
  // `from`.
  absl::StatusOr<Catalog::Array> AddArray(const Layout& asked,
                                          const std::optional<std::string>& origin,
                                          const Layout* from) {
    TFMT_ASSIGN_OR_RETURN(const Layout stored, StoredLayout(asked));
    std::shared_ptr<const Layout>& layout =
        layouts_[Cat(stored.ToString(), stored.map().ToString())];
    if (layout == nullptr || *layout != stored) {
      // A plug-in's layout might be one that no reader takes.
      TFMT_RETURN_IF_ERROR(DeserializeLayout(SerializeLayout(stored)).status());
      layout = std::make_shared<Layout>(stored);
    }
    if (!origin) return Catalog::Array{layout, AddPayload(stored.size_bytes())};
    const auto is_copy = [](const Layout& source, const Layout& copy) {
      return source.byte_range() == copy.byte_range() && source.SameStructure(copy) &&
             (source.is_encoded() || source.is_dense());
    };
    std::vector<Tie>& ties = ties_[*origin];
    for (const Tie& tie : ties) {
      const Layout& other = *tie.array.layout;
      const bool same = (*tie.from == *from && other.SameStructure(stored)) ||
                        (is_copy(*tie.from, other) && is_copy(*from, stored));
      if (same && other.byte_range() == stored.byte_range())
        return Catalog::Array{layout, tie.array.payload};
    }
    if (std::ssize(ties) == kMaxVariants) ties.clear();
    return ties.emplace_back(Tie{from, {layout, AddPayload(stored.size_bytes())}}).array;
  }

  struct Tie {
    const Layout* from;
    Catalog::Array array;
  };

  const Archive& input_;
  bool requantize_;
  Catalog catalog_;
  int64_t end_;
  std::map<std::string, std::shared_ptr<const Layout>> layouts_;
  std::map<std::string, std::vector<Tie>> ties_;  // By origin.
};

ArrayPlace PlaceOfPayload(const Catalog::Payload& payload) {
  return {payload.offset, RoundUp(payload.size, kPayloadAlignment) - payload.size, Digest::kChunks};
}

// Writes all that an entry has: variants, scales and opaque forms.
struct EntryJob {
  absl::Status operator()(JobOutput& output) const {
    TFMT_ASSIGN_OR_RETURN(Tensor values, tensor.load());
    return WithinTensor(tensor, {}, Write(std::move(values), output));
  }

  absl::Status Write(Tensor values, JobOutput& output) const {
    const Catalog::Entry& entry = catalog.entries[number];
    size_t next = first_payload;
    const auto write = [&](size_t payload, Slabs slabs) {
      if (payload != next) return absl::OkStatus();  // It is tied to an earlier one.
      return WriteArray(std::move(slabs), PlaceOfPayload(catalog.payloads[next++]), output);
    };
    Tensor scaled = values;
    if (decision.quantize) {
      TFMT_ASSIGN_OR_RETURN(const Quantization chosen,
                            CheckedQuantization(values, decision, allow));
      TFMT_ASSIGN_OR_RETURN(scaled, Outline(decision.layout()));
      TFMT_ASSIGN_OR_RETURN(scaled, scaled.WithQuantization(chosen));
    }
    // Variants must have the same values. So floats are quantized once, and the rest follow
    // exactly.
    if (entry.variants.size() > 1 && decision.layout().is_encoded() &&
        !values.layout().is_encoded() && values.quantization() == nullptr) {
      TFMT_ASSIGN_OR_RETURN(values, To(values, *entry.variants[0].layout));
    }
    for (const Catalog::Array& array : entry.variants)
      TFMT_RETURN_IF_ERROR(
          write(array.payload,
                {values, *array.layout, decision.quantize ? scaled.quantization() : nullptr}));
    const auto parts = PartsOf(scaled);
    const std::vector<Catalog::Array>& parameters = entry.attributes().parameters;
    if (!parameters.empty() && (parts.size() != parameters.size() + 1 ||
                                scaled.quantization()->groups != entry.attributes().groups))
      return absl::InternalError("its scales are not as they were planned");
    for (size_t i = 0; i < parameters.size(); ++i)
      TFMT_RETURN_IF_ERROR(write(parameters[i].payload, {*parts[i + 1], *parameters[i].layout}));
    for (const auto& [key, payload] : entry.attributes().opaque) {
      TFMT_ASSIGN_OR_RETURN(const Storage bytes, input.GetOpaque(decision.source, key));
      TFMT_ASSIGN_OR_RETURN(const Tensor form, BytesAsTensor(bytes));
      TFMT_RETURN_IF_ERROR(write(payload, {form, form.layout()}));
    }
    return absl::OkStatus();
  }

  const Archive& input;
  const Decision& decision;
  const AllowedLosses& allow;
  const Export& tensor;
  const Catalog& catalog;
  size_t number;
  size_t first_payload;  // The first that no earlier entry has.
};

absl::Status CommitPlannedArchive(const ExportTarget& target, Catalog& catalog,
                                  const Blueprint::Volume& volume, Draft& draft) {
  TFMT_ASSIGN_OR_RETURN(const auto file, target.OpenFile());
  std::vector<TemporaryFile*> files = {file.get()};
  if (volume.shard_size) {
    // The index holds the shards' names, which start with this one.
    TFMT_RETURN_IF_ERROR(Within("a sharded archive", CheckName(file->file_name())));
    TFMT_RETURN_IF_ERROR(file->Reserve(kHeaderBytes));
    files.clear();
    while (files.size() < volume.FileCount()) {
      TFMT_RETURN_IF_ERROR(file->AddShard());
      files.push_back(file->shards().back().get());
    }
  }
  TFMT_RETURN_IF_ERROR(draft.Fill(0, files));
  std::vector<uint64_t> checksums = draft.Notes();
  if (checksums.size() != catalog.checksums.size())
    return absl::InternalError("the checksums are not as they were planned");
  catalog.checksums = std::move(checksums);
  return CommitArchive(*file, catalog, 1);
}

}  // namespace

absl::StatusOr<std::vector<Layout>> OutputParameters(const Catalog::Entry& entry,
                                                     const Decision& decision) {
  if (decision.quantize) return ParameterLayouts(decision);
  std::vector<Layout> kept;
  const Layout& layout = decision.layout();
  if (layout.is_encoded() || layout.dtype() != entry.variants[0].layout->dtype()) return kept;
  for (const Catalog::Array& array : entry.attributes().parameters) kept.push_back(*array.layout);
  return kept;
}

absl::StatusOr<int64_t> ArchiveBytes(const Archive& input, const std::vector<Decision>& decisions,
                                     bool requantize, const ExportTarget& target) {
  IndexPlanner planner(input, requantize, target, false);
  for (const Decision& decision : decisions) {
    if (!decision.is_left_out()) TFMT_RETURN_IF_ERROR(planner.Add(decision));
  }
  TFMT_ASSIGN_OR_RETURN(const Storage index, EncodeIndex(planner.catalog()));
  return planner.end() + index.size_bytes;
}

absl::StatusOr<std::unique_ptr<PlannedSave>> PlanArchive(const Archive& input,
                                                         const std::vector<Decision>& decisions,
                                                         bool requantize,
                                                         const ExportTarget& target,
                                                         std::vector<Export> tensors) {
  TFMT_ASSIGN_OR_RETURN(const std::optional<int64_t> shard_size, ShardBytes(target.shard_size));
  const auto planner =
      std::make_shared<IndexPlanner>(input, requantize, target, shard_size.has_value());
  const Catalog& catalog = planner->catalog();
  TFMT_RETURN_IF_ERROR(target.is_typed ? EncodeTypedPairs(target.metadata).status()
                                       : CheckMetadata(catalog.metadata));
  auto save = std::make_unique<PlannedSave>(target, std::move(tensors));
  Blueprint& blueprint = save->blueprint;
  blueprint.AddVolume(0, shard_size);
  for (const Decision& decision : decisions) {
    if (decision.is_left_out()) continue;
    const size_t number = catalog.entries.size();
    const size_t first = catalog.payloads.size();
    const int64_t start = planner->end();
    Export& tensor = save->tensors[number];
    TFMT_RETURN_IF_ERROR(WithinTensor(tensor, {}, planner->Add(decision)));
    const Catalog::Entry& entry = catalog.entries[number];
    if (catalog.payloads.size() == first) continue;
    if (entry.AllPayloads().size() == 1) {
      tensor.layout = *entry.variants[0].layout;
      AddArrayJobs(tensor, PlaceOfPayload(catalog.payloads[first]), blueprint);
    } else {
      AddJobFor(tensor, {}, planner->end() - start, Cat(start),
                EntryJob{input, decision, save->target.allow, tensor, catalog, number, first},
                blueprint);
    }
  }
  blueprint.SetVolumeSize(planner->end());
  TFMT_RETURN_IF_ERROR(CheckLimit(blueprint.volumes()[0].FileCount(), kMaxShards, "shards"));
  save->finish = [planner, &own = *save](Draft& draft) -> absl::StatusOr<std::vector<std::string>> {
    TFMT_RETURN_IF_ERROR(
        CommitPlannedArchive(own.target, planner->catalog(), own.blueprint.volumes()[0], draft));
    return std::vector<std::string>();
  };
  return save;
}

}  // namespace tfmt
