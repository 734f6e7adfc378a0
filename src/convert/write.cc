#include "convert/write.h"

#include "convert/cast_loss.h"
#include "convert/embedding.h"
#include "convert/output.h"
#include "convert/output_metadata.h"
#include "io/archive/file_type.h"
#include "io/archive/internals.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/npy.h"
#include "tfmt/encoding.h"
#include "tfmt/internal/files.h"

namespace tfmt {
namespace {

using Purpose = Conversion::Purpose;

// Checks every tensor before it writes any, so that a mistake in the rules shows at once.
class ConversionWriter {
 public:
  ConversionWriter(const Conversion& conversion, const std::string& output, FileType type,
                   const ConvertOptions& options, const TensorCache& loaded)
      : conversion_(conversion),
        input_(conversion.input()),
        type_(type),
        options_(options),
        loaded_(loaded),
        file_{.path = output,
              .type = type,
              .shard_size = options.shard_size,
              .allow = options.allow,
              .source_folder = ArchiveInternals::CatalogOf(input_).folder} {
    for (const auto& source : ArchiveInternals::CatalogOf(input_).sources) {
      for (const Source::File& file : source->files()) file_.input_files.push_back(file.id);
    }
    for (size_t tensor = 0; tensor < conversion.size(); ++tensor) {
      if (NameOf(tensor) != NewNameOf(tensor)) file_.old_names[NewNameOf(tensor)] = NameOf(tensor);
    }
  }

  absl::StatusOr<Warnings> Run() && {
    TFMT_ASSIGN_OR_RETURN(notes_, ChooseMetadata(input_, options_, file_));
    // Only GGUF and .tfmt files keep the types of metadata.
    plan_.lossy = conversion_.size() < input_.names().size() || DropsMetadata(input_, file_) ||
                  !notes_.empty() ||
                  (file_.typed_metadata && type_ != FileType::kTfmt && type_ != FileType::kGguf);
    if (input_.type() == FileType::kFolder && !TypeOfPath(file_.path))
      notes_.emplace_back("the output is one .tfmt file; end its name in / to write a folder");
    for (size_t tensor = 0; tensor < conversion_.size(); ++tensor)
      TFMT_RETURN_IF_ERROR(Survey(tensor));
    if (file_.typed_metadata) gguf_type_.Update(*file_.typed_metadata);
    TFMT_ASSIGN_OR_RETURN(const Warnings kept,
                          WriteOutput(input_, file_.path, plan_, options_.progress, [&] {
                            return type_ == FileType::kTfmt ? WriteArchive() : WriteExports();
                          }));
    Warnings warnings = conversion_.RuleWarnings();
    losses_.AppendTo(warnings);
    if (padded_ > 0) {
      warnings.push_back(Cat("padding more than doubles ", CountText(padded_, "tensor"),
                             ", adding ", SizeText(padding_bytes_),
                             "; a glob limits a format rule, as in '*.weight=F'"));
    }
    if (narrowed_vectors_ > 0) {
      warnings.push_back(Cat("llama.cpp needs norms and biases in f32, but the rules cast ",
                             CountText(narrowed_vectors_, "f32 vector"), ", such as ",
                             Quoted(first_narrowed_vector_),
                             "; keep them with globs, as in --dtype '*norm*=keep'"));
    }
    if (stripped_ > 0) {
      warnings.push_back(Cat(
          "only a .tfmt file holds axis names, compute dtypes, lengths and members, so those of ",
          CountText(stripped_, "tensor"), " were left out"));
    }
    warnings.insert(warnings.end(), notes_.begin(), notes_.end());
    warnings.insert(warnings.end(), kept.begin(), kept.end());
    return warnings;
  }

 private:
  // What becomes of one tensor.
  struct Outcome {
    StoredTensor stored;
    Conversion::Request request;
    std::vector<Layout> layouts = {};
    int64_t padding_bytes = 0;  // Of the formats asked for that more than double it.
  };

  const std::string& NameOf(size_t tensor) const {
    return conversion_.selection().input_names[tensor];
  }
  const std::string& NewNameOf(size_t tensor) const {
    return conversion_.selection().output_names[tensor];
  }

  absl::Status AddLayouts(Outcome& outcome) const {
    const Conversion::Request& request = outcome.request;
    const DimSpan shape = outcome.stored.layout.shape();
    TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(request.dtype, shape));
    std::vector<Format> formats = request.variants;
    if (request.format) {
      formats.insert(formats.begin(), *request.format);
    } else if (type_ == FileType::kTfmt) {
      for (const Layout& variant : LayoutsOf(outcome.stored)) {
        TFMT_ASSIGN_OR_RETURN(Layout kept, variant.is_encoded() && !request.decodes
                                               ? variant
                                               : WithDType(variant, request.dtype));
        outcome.layouts.push_back(std::move(kept));
      }
    }
    for (const Format format : formats) {
      TFMT_ASSIGN_OR_RETURN(
          Layout asked,
          Layout::Create(format.is_encoded() ? DType::kF32 : request.dtype, shape, format));
      if (type_ == FileType::kTfmt) {
        const int64_t padding = asked.size_bytes() - plain.size_bytes();
        if (padding > std::max<int64_t>(plain.size_bytes(), 1 << 16))
          outcome.padding_bytes += padding;
        outcome.layouts.push_back(std::move(asked));
      } else if (format.is_encoded()) {
        TFMT_ASSIGN_OR_RETURN(const Layout held, ExportedLayout(type_, asked));
        if (held.format() != format || format != request.format)
          return Invalid("only a .tfmt file holds ", format.name(),
                         format == request.format ? "" : " as a variant");
      } else if (conversion_.purpose() != Purpose::kLoad && !asked.SameStructure(plain)) {
        return Invalid(
            "only a .tfmt file holds the format of this rule; other types of file are row-major");
      }
    }
    if (type_ == FileType::kTfmt) return absl::OkStatus();
    absl::StatusOr<Layout> held = plain;
    if (request.encodes()) {
      held = Layout::Create(DType::kF32, shape, *request.format);
    } else if (outcome.stored.layout.is_encoded() && !request.decodes) {
      held = ExportedLayout(type_, outcome.stored.layout);
      for (const StoredVariant& variant : outcome.stored.other_variants) {
        if (const auto other = ExportedLayout(type_, variant.layout); !held.ok() && other.ok())
          held = other;
      }
    }
    TFMT_RETURN_IF_ERROR(held.status());
    outcome.layouts = {*std::move(held)};
    return absl::OkStatus();
  }

  absl::StatusOr<Outcome> OutcomeOf(size_t tensor) const {
    const StoredTensor stored = conversion_.Describe(tensor);
    Outcome outcome = {stored, conversion_.Choose(tensor, stored)};
    const DType dtype = outcome.request.dtype;
    absl::Status status = AddLayouts(outcome);
    if (stored.quantized && !IsFloat(dtype) && dtype != stored.layout.dtype() &&
        !outcome.request.quantize && conversion_.purpose() != Purpose::kLoad) {
      status =
          Invalid("a cast to ", dtype, " would lose its scales; quantize it again, as in '",
                  BitWidth(dtype) <= 8 && dtype != DType::kBool ? dtype : DType::kS8, "(axis=0)'");
    }
    if (!status.ok()) return Within(Cat("tensor ", Quoted(NameOf(tensor))), status);
    return outcome;
  }

  absl::Status Survey(size_t tensor) {
    TFMT_ASSIGN_OR_RETURN(const Outcome outcome, OutcomeOf(tensor));
    const StoredTensor& stored = outcome.stored;
    plan_.input_bytes += stored.total_bytes;
    for (const Layout& layout : outcome.layouts) plan_.output_bytes += layout.size_bytes();
    const bool recodes = stored.layout.is_encoded() || stored.quantized;
    plan_.lossy = plan_.lossy || outcome.request.quantize || outcome.request.decodes ||
                  (outcome.request.encodes() && (!recodes || conversion_.requantizes())) ||
                  !CastIsExact(stored.layout.dtype(), stored.quantized, outcome.request.dtype);
    if (file_.typed_metadata && !stored.unknown)
      gguf_type_.Count(stored.layout, outcome.layouts[0]);
    padded_ += outcome.padding_bytes > 0 ? 1 : 0;
    padding_bytes_ += outcome.padding_bytes;
    return type_ == FileType::kTfmt ? absl::OkStatus() : DeclareExport(tensor, outcome);
  }

  absl::Status DeclareExport(size_t tensor, const Outcome& outcome) {
    const std::string& name = NameOf(tensor);
    const StoredTensor& stored = outcome.stored;
    const bool cast = stored.layout.dtype() != outcome.request.dtype;
    if (outcome.request.quantize || (stored.quantized && !cast && !outcome.request.encodes()))
      return ScalesWouldBeLost(type_, name);
    const Catalog::Attributes& more = ArchiveInternals::EntryOf(input_, name).attributes();
    if (stored.kind != StoredTensor::Kind::kTensor || !more.axis_names.empty() ||
        more.compute_dtype) {
      if (!options_.drop_attributes && conversion_.purpose() == Purpose::kConvert) {
        return Invalid(
            "only a .tfmt file holds the axis names, compute dtype, lengths or members of ",
            "tensor ", Quoted(name), "; leave them out (--drop-attributes)");
      }
      stripped_ += options_.drop_attributes ? 0 : 1;
      plan_.lossy = true;
    }
    const std::string& new_name = NewNameOf(tensor);
    if (type_ == FileType::kNpz && NpzMemberName(new_name) != new_name) {
      notes_.push_back(Cat("the name ", Quoted(new_name),
                           " is not safe in a zip file, so other programs see it as ",
                           Quoted(NpzMemberName(new_name))));
    }
    if (type_ == FileType::kFolder && outcome.request.encodes() &&
        (*outcome.request.format)->kind() != "mlx" && IsEmbedding(new_name)) {
      notes_.push_back(Cat("most runtimes cannot load an embedding in ",
                           outcome.request.format->name(), "; keep it (--format ",
                           Quoted(name + "=keep"), ")"));
    }
    if (type_ == FileType::kGguf && cast && stored.layout.dtype() == DType::kF32 &&
        stored.layout.rank() == 1 && narrowed_vectors_++ == 0) {
      first_narrowed_vector_ = name;
    }
    const auto load = [this, tensor] {
      if (exported_) ReleasePages(input_, NameOf(*exported_));
      exported_ = tensor;
      return Load(tensor, conversion_.Choose(tensor, conversion_.Describe(tensor)));
    };
    exports_.push_back({new_name, outcome.layouts[0], load,
                        stored.unknown ? std::make_shared<UnknownArray>(*stored.unknown) : nullptr,
                        cast});
    return absl::OkStatus();
  }

  // The values to write, whose losses are then counted.
  absl::StatusOr<Tensor> Load(size_t tensor, const Conversion::Request& request) {
    if (std::optional<Tensor> loaded = loaded_.Find(tensor)) return *std::move(loaded);
    TFMT_ASSIGN_OR_RETURN(Tensor values, ValuesOrBytes(input_, NameOf(tensor)));
    if (request.encodes() && conversion_.requantizes()) {
      return Within(Cat("tensor ", Quoted(NameOf(tensor))), Requantize(values, *request.format));
    }
    if (!request.quantize && !request.encodes())
      TFMT_RETURN_IF_ERROR(losses_.Add(NameOf(tensor), values, request.dtype));
    if (request.decodes) losses_.AddCarriedFields(NameOf(tensor), values);
    return values;
  }

  absl::Status WriteTensor(size_t tensor, Copier& copier) {
    const std::string& name = NameOf(tensor);
    TFMT_ASSIGN_OR_RETURN(const Outcome outcome, OutcomeOf(tensor));
    const Conversion::Request& request = outcome.request;
    const std::optional<Tensor> loaded = loaded_.Find(tensor);
    TFMT_ASSIGN_OR_RETURN(const Tensor values, Load(tensor, request));
    StoreAs as = {outcome.layouts};
    if (request.quantize && !loaded) {
      TFMT_ASSIGN_OR_RETURN(as.quantization,
                            Within(Cat("tensor ", Quoted(name)),
                                   ChooseQuantization(values, request.dtype, *request.quantize)));
    }
    TFMT_RETURN_IF_ERROR(copier.Copy(name, NewNameOf(tensor), values, as));
    // An opaque form would be out of date if the values changed, as those of a writable input may
    // have.
    if (request.quantize || request.encodes() || request.dtype != outcome.stored.layout.dtype() ||
        ArchiveInternals::IsWritable(input_)) {
      return absl::OkStatus();
    }
    for (const std::string& key : outcome.stored.opaque_keys) {
      TFMT_RETURN_IF_ERROR(copier.CopyOpaque(name, NewNameOf(tensor), key));
    }
    return absl::OkStatus();
  }

  absl::Status WriteExports() {
    TFMT_ASSIGN_OR_RETURN(const Warnings notes, SaveExports(file_, exports_));
    notes_.insert(notes_.end(), notes.begin(), notes.end());
    return absl::OkStatus();
  }

  absl::Status WriteArchive() {
    TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, CreateWriter(file_));
    Copier copier(input_, writer);
    for (size_t tensor = 0; tensor < conversion_.size(); ++tensor)
      TFMT_RETURN_IF_ERROR(WriteTensor(tensor, copier));
    return writer.Commit();
  }

  const Conversion& conversion_;
  const Archive& input_;
  FileType type_;
  const ConvertOptions& options_;
  const TensorCache& loaded_;
  ExportTarget file_;
  GgufFileType gguf_type_;
  OutputPlan plan_;
  std::vector<Export> exports_;
  std::optional<size_t> exported_;  // The last tensor that was loaded for an export.
  CastLosses losses_;
  int64_t padded_ = 0;
  int64_t padding_bytes_ = 0;
  int64_t stripped_ = 0;  // Tensors that lose attributes without the user having asked for that.
  int64_t narrowed_vectors_ = 0;  // The f32 vectors that are cast on their way into a GGUF file.
  std::string first_narrowed_vector_;
  Warnings notes_;
};

}  // namespace

absl::StatusOr<Warnings> WriteConversion(const Conversion& conversion, const std::string& output,
                                         const ConvertOptions& options, const TensorCache& loaded) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, conversion.purpose() == Purpose::kConvert
                                                 ? StrictOutputType(output)
                                                 : OutputType(output));
  if (options.shard_size) TFMT_RETURN_IF_ERROR(CheckShardedOutput(output));
  return ConversionWriter(conversion, output, type, options, loaded).Run();
}

absl::StatusOr<Warnings> Convert(const Archive& input, const std::string& output,
                                 const Rules& rules, const ConvertOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Conversion conversion,
                        Conversion::Create(input, rules, Purpose::kConvert));
  return WriteConversion(conversion, output, options);
}

absl::StatusOr<Warnings> Convert(const NamedTensors& input, const std::string& output,
                                 const Rules& rules, const ConvertOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, ArchiveInternals::FromTensors(input));
  TFMT_ASSIGN_OR_RETURN(const Conversion conversion,
                        Conversion::Create(archive, rules, Purpose::kSave));
  return WriteConversion(conversion, output, options);
}

}  // namespace tfmt
