#include "tfmt/pack.h"

#include <map>
#include <set>

#include "base/status.h"
#include "convert/graph_text.h"
#include "convert/output.h"
#include "convert/output_metadata.h"
#include "convert/own_input.h"
#include "io/archive/file_type.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"

namespace tfmt {
namespace {

class Packer {
 public:
  Packer(const Archive& input, absl::Span<LayoutChooser* const> choosers, bool add)
      : input_(input), choosers_(choosers), add_(add), counts_(choosers.size()) {}

  absl::Status Write(FileWriter& writer) {
    for (LayoutChooser* chooser : choosers_) {
      TFMT_ASSIGN_OR_RETURN(platforms_.emplace_back(), chooser->Start(input_));
    }
    Copier copier(input_, writer);
    for (const std::string& name : input_.names())
      TFMT_RETURN_IF_ERROR(WriteTensor(name, copier, writer));
    return writer.Commit();
  }

  std::vector<PackedTarget> Report() const {
    std::vector<PackedTarget> targets;
    for (size_t i = 0; i < platforms_.size(); ++i) {
      targets.push_back({platforms_[i], {}});
      for (const auto& [note, count] : counts_[i])
        targets[i].notes.push_back(Cat(CountText(count, "tensor"), " ", note));
    }
    return targets;
  }

 private:
  absl::Status WriteTensor(const std::string& name, Copier& copier, FileWriter& writer) {
    const StoredTensor stored = *input_.Describe(name);
    std::vector<Packing> packings;
    StoreAs as;
    for (size_t i = 0; i < choosers_.size(); ++i) {
      TFMT_ASSIGN_OR_RETURN(Packing packing, Within(Cat("tensor ", Quoted(name)),
                                                    choosers_[i]->Choose(input_, name)));
      if (packing.layout && packing.layout->dtype() != stored.layout.dtype()) {
        return Invalid("tensor ", Quoted(name), " is ", stored.layout.dtype(),
                       ", and packing does not cast it to ", packing.layout->dtype());
      }
      if (!packing.note.empty()) ++counts_[i][packing.note];
      if (packing.layout) as.layouts.push_back(*packing.layout);
      as.layouts.insert(as.layouts.end(), packing.other_layouts.begin(),
                        packing.other_layouts.end());
      packings.push_back(std::move(packing));
    }
    const bool keep = add_ || as.layouts.empty();
    if (keep) {
      const std::vector<Layout> old = LayoutsOf(stored);
      as.layouts.insert(as.layouts.begin(), old.begin(), old.end());
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor values, ValuesOrBytes(input_, name));
    TFMT_RETURN_IF_ERROR(copier.Copy(name, name, values, as));
    std::set<std::string> keys = {""};
    for (const Packing& packing : packings) {
      if (keys.insert(packing.opaque_key).second) {
        TFMT_RETURN_IF_ERROR(writer.AddOpaque(name, packing.opaque_key, packing.opaque));
      }
    }
    for (const std::string& key : stored.opaque_keys) {
      if (keep && keys.insert(key).second) TFMT_RETURN_IF_ERROR(copier.CopyOpaque(name, name, key));
    }
    return absl::OkStatus();
  }

  const Archive& input_;
  absl::Span<LayoutChooser* const> choosers_;
  bool add_;
  std::vector<std::string> platforms_;
  std::vector<std::map<std::string, int64_t>> counts_;  // For each chooser, tensors by note.
};

}  // namespace

absl::StatusOr<std::vector<PackedTarget>> Pack(const Archive& input, const std::string& output,
                                               absl::Span<LayoutChooser* const> choosers,
                                               const PackOptions& options) {
  if (StrictOutputType(output).value_or(FileType::kNpy) != FileType::kTfmt) {
    return AsUsageError(
        Invalid("only a .tfmt file has packed weights, so end ", Quoted(output), " in .tfmt"));
  }
  TFMT_RETURN_IF_ERROR(CheckIsNoShard(input, output));
  // A graph's text names the layouts that its constants have now, so those must stay.
  const bool add = options.add || input.Contains(kGraphTextTensor);
  OutputSize size;
  for (const std::string& name : input.names())
    size.input_bytes += input.Describe(name)->total_bytes;
  size.output_bytes = size.input_bytes * (std::ssize(choosers) + (add ? 1 : 0));
  ExportTarget target = {.path = output, .type = FileType::kTfmt, .shard_size = options.shard_size};
  target.source_folder = ArchiveInternals::FolderOf(input);
  target.input_files = IdsOf(FilesBehind(input));
  Packer packer(input, choosers, add);
  const auto write = [&](const ExportTarget& watched) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const auto writer, CreateTfmtWriter(watched));
    return packer.Write(*writer);
  };
  TFMT_RETURN_IF_ERROR(WatchInputs({&input}, [&]() -> absl::Status {
    TFMT_RETURN_IF_ERROR(ChooseMetadata(input, {}, {}, {}, target).status());
    return WriteOutput(target, size, options.progress, write);
  }));
  return packer.Report();
}

}  // namespace tfmt
