// Showing a conversion's decisions, and the size of its output, without writing.

#include <unistd.h>

#include "base/arithmetic.h"
#include "convert/conversion.h"
#include "convert/notes.h"
#include "convert/output.h"
#include "io/archive/internals.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/payload_writer.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

// The layouts of the scales and zero points that the output's tensor has.
absl::StatusOr<std::vector<Layout>> OutputParameters(const Catalog::Entry& entry,
                                                     const Decision& decision) {
  if (decision.quantize) return ParameterLayouts(decision);
  std::vector<Layout> kept;
  const Layout& layout = decision.layout();
  if (layout.is_encoded() || layout.dtype() != entry.variants[0].layout->dtype()) return kept;
  for (const Catalog::Array& array : entry.attributes().parameters) kept.push_back(*array.layout);
  return kept;
}

}  // namespace

// Builds the index that the file would have, with zeros for its checksums.
absl::StatusOr<int64_t> Conversion::ArchiveBytes() const {
  Catalog catalog;
  catalog.chunk_bytes = kChecksumChunkBytes;
  if (target_.is_typed) {
    catalog.typed_metadata = std::make_shared<TypedMetadata>(target_.metadata);
  } else {
    catalog.metadata = AsText(target_.metadata);
  }
  int64_t end = kHeaderBytes;
  const auto add_payload = [&](int64_t size) {
    catalog.payloads.push_back({end, size, 0, catalog.checksums.size()});
    catalog.checksums.resize(catalog.checksums.size() + CeilDiv(size, catalog.chunk_bytes));
    end = RoundUp(end + size, kPayloadAlignment);
    return catalog.payloads.size() - 1;
  };
  std::map<std::string, std::shared_ptr<const Layout>> layouts;
  // Tensors that share a payload and get the same layout are stored once.
  std::map<std::pair<size_t, const Layout*>, size_t> tied;
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    const Catalog::Entry& old = ArchiveInternals::EntryOf(input(), decision.source);
    const auto add_array = [&](const Layout& layout, bool may_be_tied) {
      std::shared_ptr<const Layout>& shared = layouts[layout.ToString()];
      if (shared == nullptr) shared = std::make_shared<Layout>(layout);
      if (!may_be_tied) return Catalog::Array{shared, add_payload(layout.size_bytes())};
      const auto [tie, is_new] = tied.try_emplace({old.variants[0].payload, shared.get()});
      if (is_new) tie->second = add_payload(layout.size_bytes());
      return Catalog::Array{shared, tie->second};
    };
    Catalog::Attributes more = old.attributes();
    Catalog::Entry entry;
    // Values that are first quantized into a buffer of their own lose their ties.
    const bool is_copied =
        decision.layout().is_encoded() &&
        !IsReversible(decision, *input().Describe(decision.source), requantize_) &&
        (decision.layouts.size() > 1 || old.variants[0].layout->is_encoded());
    for (const auto& layout : decision.layouts)
      entry.variants.push_back(add_array(*layout, !is_copied));
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> parameters, OutputParameters(old, decision));
    more.pieces.clear();
    more.parameters.clear();
    for (const Layout& layout : parameters) more.parameters.push_back(add_array(layout, false));
    if (KeptOpaqueForms(input(), decision).empty()) more.opaque.clear();
    for (auto& [key, payload] : more.opaque)
      payload = add_payload(model_.catalog().payloads[payload].size);
    if (old.optional_attributes != nullptr || decision.quantize) entry.EditAttributes() = more;
    catalog.names.push_back(decision.name);
    catalog.entries.push_back(std::move(entry));
  }
  TFMT_ASSIGN_OR_RETURN(const Storage index, EncodeIndex(catalog));
  return end + index.size_bytes;
}

absl::StatusOr<ConversionPlan> Conversion::Plan() const {
  ConversionPlan plan = {.notes = notes_};
  for (const Decision& decision : decisions_) {
    const std::string source(decision.source);
    if (decision.is_left_out()) {
      plan.left_out.push_back({source, ReasonFor(decision)});
      continue;
    }
    const Catalog::Entry& entry = ArchiveInternals::EntryOf(input(), source);
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> parameters, OutputParameters(entry, decision));
    int64_t bytes = 0;
    for (const auto& layout : decision.layouts) bytes += layout->size_bytes();
    for (const Layout& layout : parameters) bytes += layout.size_bytes();
    const Layout& layout = decision.layout();
    const std::optional<UnknownArray>& unknown = entry.attributes().unknown;
    plan.tensors.push_back({decision.name, source, unknown ? unknown->dtype : Cat(layout.dtype()),
                            unknown ? unknown->shape : layout.map().shape, layout.format(), bytes,
                            ReasonFor(decision)});
  }
  const std::string folder = DirectoryOf(SaveTarget(target_.path));
  if (target_.type != FileType::kFolder && access(folder.c_str(), W_OK) != 0)
    return SystemError("write", target_.path, errno);
  TFMT_ASSIGN_OR_RETURN(plan.total_bytes, target_.type == FileType::kTfmt
                                              ? ArchiveBytes()
                                              : CheckExports(target_, Exports()));
  return plan;
}

}  // namespace tfmt
