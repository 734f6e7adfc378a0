// tfmt convert.

#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/retyping.h"
#include "cli/terminal.h"
#include "io/foreign/export.h"

namespace tfmt::cli {
namespace {

// What becomes of one tensor.
struct Target {
  std::vector<Layout> layouts = {};
  std::optional<QuantizeOptions> quantize = {};
};

absl::StatusOr<Layout> WithDType(const Layout& stored, DType dtype) {
  if (dtype == stored.dtype()) return stored;
  absl::StatusOr<Layout> same = Layout::Create(dtype, stored.shape(), stored.format());
  if (same.ok() && stored.is_contiguous()) return same;
  return Layout::FromMap(dtype, stored.map(), stored.format(), stored.owns_padding());
}

class TargetChooser {
 public:
  absl::Status Parse(const Arguments& arguments) {
    TFMT_ASSIGN_OR_RETURN(formats_,
                          Rules<Format>::Parse("--format", arguments.format_rules, ParseFormat));
    TFMT_ASSIGN_OR_RETURN(variants_,
                          Rules<Format>::Parse("--variant", arguments.variant_rules, ParseFormat));
    TFMT_ASSIGN_OR_RETURN(dtypes_,
                          Rules<Retyping>::Parse("--dtype", arguments.dtype_rules, ParseRetyping));
    return absl::OkStatus();
  }

  // `alone` says that the file has no other tensor.
  absl::StatusOr<Target> Choose(const std::string& name, const StoredTensor& stored, bool alone,
                                FileType type) {
    const Layout& layout = stored.layout;
    // A set's bytes have no dtype or format to change.
    if (stored.kind == StoredTensor::Kind::kSet) return Target{{layout}};
    const Retyping* retyping = dtypes_.Find(name, [&](const Retyping& rule) {
      // Biases and norms gain nothing from scales along an axis.
      const bool along_axis = rule.quantize && (rule.quantize->axis || rule.quantize->group_size);
      return alone ||
             ((IsFloat(layout.dtype()) || stored.quantized) && (!along_axis || layout.rank() > 1));
    });
    const DType dtype = retyping != nullptr ? retyping->dtype : layout.dtype();
    Target target = {{}, retyping != nullptr ? retyping->quantize : std::nullopt};
    if (stored.quantized && !IsFloat(dtype) && dtype != layout.dtype() && !target.quantize) {
      return Invalid("a cast to ", dtype,
                     " would lose its scales; quantize it again, as in --dtype '", dtype,
                     "(axis=0)'");
    }
    rounded_ += IsFloat(layout.dtype()) && !IsFloat(dtype) && !target.quantize ? 1 : 0;

    const auto fits = [&](Format rule) {
      return rule->rank() ? rule->rank() == layout.rank()
                          : Layout::Create(dtype, layout.shape(), rule).ok();
    };
    std::vector<Format> formats = variants_.FindAll(name, fits);
    if (const Format* format = formats_.Find(name, fits)) {
      formats.insert(formats.begin(), *format);
    } else if (type == FileType::kTfmt) {
      for (const Layout& variant : LayoutsOf(stored)) {
        TFMT_ASSIGN_OR_RETURN(Layout kept, WithDType(variant, dtype));
        target.layouts.push_back(std::move(kept));
      }
    }
    TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(dtype, layout.shape()));
    for (const Format format : formats) {
      TFMT_ASSIGN_OR_RETURN(Layout asked, Layout::Create(dtype, layout.shape(), format));
      if (type != FileType::kTfmt && !asked.SameStructure(plain)) {
        return Invalid("only a .tfmt file holds format ", format.name(),
                       "; the others are row-major");
      }
      const int64_t padding = asked.size_bytes() - plain.size_bytes();
      if (padding > std::max<int64_t>(plain.size_bytes(), 1 << 16)) {
        ++padded_;
        padding_bytes_ += padding;
      }
      target.layouts.push_back(std::move(asked));
    }
    if (type != FileType::kTfmt) target.layouts = {plain};
    return target;
  }

  absl::Status Finish(const std::vector<std::string>& names) const {
    TFMT_RETURN_IF_ERROR(formats_.CheckAllUsed(names, "the tensors of the format's rank"));
    TFMT_RETURN_IF_ERROR(variants_.CheckAllUsed(names, "the tensors of the format's rank"));
    return dtypes_.CheckAllUsed(names, "the floating-point tensors");
  }

  // What is likely unintended in the choices so far.
  std::vector<std::string> Notes() const {
    std::vector<std::string> notes;
    if (rounded_ > 0) {
      notes.push_back(Cat("rounded ", CountText(rounded_, "tensor"), " to whole numbers with no ",
                          "scale; to quantize, write the dtype as in 's8(axis=0)'"));
    }
    if (padded_ > 0) {
      notes.push_back(Cat("padding more than doubles ", CountText(padded_, "tensor"), ", adding ",
                          SizeText(padding_bytes_),
                          "; a glob limits a format, as in --format '*.weight=F'"));
    }
    return notes;
  }

 private:
  Rules<Format> formats_;
  Rules<Format> variants_;
  Rules<Retyping> dtypes_;
  int64_t rounded_ = 0;
  int64_t padded_ = 0;
  int64_t padding_bytes_ = 0;
};

absl::StatusOr<std::vector<std::string>> SelectNames(const std::vector<std::string>& names,
                                                     const std::vector<std::string>& globs) {
  std::vector<bool> selected(names.size(), globs.empty());
  for (const std::string& glob : globs) {
    const RuleText rule = {glob, ""};
    bool any = false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (rule.Matches(names[i])) selected[i] = any = true;
    }
    if (!any)
      return Invalid("--only ", Quoted(glob), " matches no tensor", Suggestion(glob, names));
  }
  std::vector<std::string> result;
  for (size_t i = 0; i < names.size(); ++i) {
    if (selected[i]) result.push_back(names[i]);
  }
  return result;
}

// Targets are worked out again when their turn comes: a million of them would take a gigabyte.
using TargetOf = absl::FunctionRef<absl::StatusOr<Target>(const std::string&)>;

absl::Status WriteArchive(const Archive& input, const std::vector<std::string>& names,
                          TargetOf target_of, const Arguments& arguments) {
  Progress progress("converting", TotalBytes(input));
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, CreateWriter(arguments, input.metadata()));
  Copier copier(input, writer);
  for (const std::string& name : names) {
    TFMT_ASSIGN_OR_RETURN(const Target target, target_of(name));
    const StoredTensor stored = *input.Describe(name);
    const DType dtype = target.layouts[0].dtype();
    StoreAs as = {target.layouts};
    if (target.quantize) {
      TFMT_ASSIGN_OR_RETURN(const Tensor source, input.Get(name));
      TFMT_ASSIGN_OR_RETURN(as.quantization,
                            Within(Cat("tensor ", Quoted(name)),
                                   ChooseQuantization(source, dtype, *target.quantize)));
    }
    TFMT_RETURN_IF_ERROR(copier.Copy(name, as));
    progress.Advance(stored.total_bytes);
    if (target.quantize || dtype != stored.layout.dtype()) continue;
    for (const std::string& key : stored.opaque_keys) {
      TFMT_RETURN_IF_ERROR(copier.CopyOpaque(name, key));
    }
  }
  return writer.Commit();
}

absl::Status WriteOtherType(const Archive& input, const std::vector<std::string>& names,
                            TargetOf target_of, const Arguments& arguments, FileType type) {
  Progress progress("converting", TotalBytes(input));
  std::vector<Export> exports;
  for (const std::string& name : names) {
    TFMT_ASSIGN_OR_RETURN(const Target target, target_of(name));
    const StoredTensor stored = *input.Describe(name);
    const bool keeps_scales =
        stored.quantized && stored.layout.dtype() == target.layouts[0].dtype();
    if (target.quantize || keeps_scales) return ScalesWouldBeLost(name);
    const bool plain = stored.kind == StoredTensor::Kind::kTensor;
    const auto load = [&, plain, bytes = stored.total_bytes]() -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(Tensor tensor, input.Get(name));
      progress.Advance(bytes);
      if (arguments.drop_attributes ||
          (plain && tensor.axis_names().empty() && tensor.compute_dtype() == tensor.dtype())) {
        return tensor;
      }
      return Invalid(
          "only a .tfmt file holds the axis names, compute dtype, lengths or members of ",
          "tensor ", Quoted(name), "; leave them out (--drop-attributes)");
    };
    exports.push_back({name, target.layouts[0], load});
  }
  TFMT_RETURN_IF_ERROR(WriteExports(type, arguments.output, exports, input.metadata()));
  if (type != FileType::kSafetensors && !input.metadata().empty()) {
    PrintNote("npy and npz files have no place for metadata, so it was left out");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Convert(const Arguments& arguments) {
  TargetChooser chooser;
  TFMT_RETURN_IF_ERROR(chooser.Parse(arguments));
  TFMT_ASSIGN_OR_RETURN(const FileType type, PrepareOutput(arguments));
  TFMT_ASSIGN_OR_RETURN(const Archive input, OpenInput(arguments.input, arguments));
  TFMT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                        SelectNames(input.names(), arguments.only));
  const auto target_of = [&](const std::string& name) {
    return Within(Cat("tensor ", Quoted(name)),
                  chooser.Choose(name, *input.Describe(name), input.names().size() == 1, type));
  };
  for (const std::string& name : names) TFMT_RETURN_IF_ERROR(target_of(name).status());
  TFMT_RETURN_IF_ERROR(chooser.Finish(names));
  const std::vector<std::string> notes = chooser.Notes();
  TFMT_RETURN_IF_ERROR(type == FileType::kTfmt
                           ? WriteArchive(input, names, target_of, arguments)
                           : WriteOtherType(input, names, target_of, arguments, type));
  for (const std::string& note : notes) PrintNote(note);
  return ReportWritten(arguments);
}

}  // namespace tfmt::cli
