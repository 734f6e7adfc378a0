// A conversion as bytes, for workers. Only the same version of tfmt reads them.

#include <filesystem>
#include <map>

#include "convert/conversion.h"
#include "convert/own_input.h"
#include "io/archive/internals.h"
#include "io/byte_reader.h"
#include "io/typed_metadata.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

using TextMap = std::map<std::string, std::string>;

class ConversionEncoder {
 public:
  template <typename T>
  void Put(T number) {
    AppendNumber(out_, static_cast<int64_t>(number));
  }
  void PutText(std::string_view text) { AppendText(out_, text); }

  void PutOptional(std::optional<int64_t> number) {
    Put(number.has_value());
    Put(number.value_or(0));
  }

  void PutMap(const TextMap& texts) {
    Put(texts.size());
    for (const auto& [key, text] : texts) {
      PutText(key);
      PutText(text);
    }
  }

  absl::Status PutMetadata(const TypedMetadata& metadata) {
    Put(metadata.gguf_version);
    Put(metadata.gguf_unpadded);
    Put(metadata.pairs.size());
    return WriteTypedPairs(metadata, [&](std::string_view bytes) { out_ += bytes; });
  }

  void PutDecision(const Decision& decision) {
    PutText(decision.source);
    PutText(decision.name);
    Put(decision.layouts.size());
    for (const auto& layout : decision.layouts) {
      // A layout follows its number when that is new. An encoded one has its description.
      const auto [known, is_new] = layouts_.try_emplace(layout.get(), layouts_.size());
      Put(known->second);
      if (is_new) PutText(SerializeLayout(*layout));
    }
    Put(decision.quantize.has_value());
    if (!decision.quantize) return;
    PutOptional(decision.quantize->axis);
    PutOptional(decision.quantize->group_size);
    Put(decision.quantize->scale);
    Put(decision.quantize->scale_dtype);
  }

  absl::Status PutImportance(const Tensor* importance) {
    Put(importance != nullptr);
    if (importance == nullptr) return absl::OkStatus();
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, To(*importance, Format()));
    PutText(SerializeLayout(*Layout::Create(plain.dtype(), plain.shape())));
    PutText(
        {static_cast<const char*>(plain.data()), static_cast<size_t>(plain.layout().size_bytes())});
    return absl::OkStatus();
  }

  std::string Finish() && { return std::move(out_); }

 private:
  std::string out_;
  std::map<const Layout*, size_t> layouts_;
};

// Reads what ConversionEncoder writes. After an error it gives empty results.
class ConversionDecoder : public ByteReader {
 public:
  explicit ConversionDecoder(const Source& bytes) : ByteReader(bytes, bytes.size()) {}

  template <typename T>
  T Get() {
    return static_cast<T>(Number<int64_t>());
  }

  int64_t Count() {
    const auto count = Get<int64_t>();
    return Expect(count, 1) ? count : 0;
  }

  std::optional<int64_t> Optional() {
    const bool has = Get<bool>();
    const auto number = Get<int64_t>();
    return has ? std::optional(number) : std::nullopt;
  }

  TextMap Map() {
    TextMap texts;
    for (int64_t left = Count(); left > 0; --left) {
      const std::string key(Text());
      texts[key] = Text();
    }
    return texts;
  }

  TypedMetadata Pairs() {
    const auto version = Get<uint32_t>();
    const bool unpadded = Get<bool>();
    TypedMetadata metadata = SkimPairs(*this, Count());
    metadata.gguf_version = version;
    metadata.gguf_unpadded = unpadded;
    return metadata;
  }

  absl::StatusOr<Decision> OneDecision(const Archive& input) {
    const std::string source(Text());
    if (!input.Contains(source))
      return absl::AbortedError(
          Cat("a worker finds no tensor ", Quoted(source), "; the input has changed"));
    const Catalog::Entry& entry = ArchiveInternals::EntryOf(input, source);
    const size_t place = &entry - ArchiveInternals::CatalogOf(input).entries.data();
    Decision decision = {input.names()[place], std::string(Text())};
    for (int64_t left = Count(); left > 0; --left) {
      const size_t number = std::min(Get<size_t>(), layouts_.size());
      if (number == layouts_.size()) {
        TFMT_ASSIGN_OR_RETURN(Layout layout, DeserializeLayout(Text()));
        layouts_.push_back(std::make_shared<Layout>(std::move(layout)));
      }
      decision.layouts.push_back(layouts_[number]);
    }
    if (Get<bool>())
      decision.quantize = QuantizeOptions{Optional(), Optional(), Get<ScaleRule>(), Get<DType>()};
    return decision;
  }

  absl::StatusOr<std::shared_ptr<const Tensor>> Importance() {
    if (!Get<bool>()) return nullptr;
    TFMT_ASSIGN_OR_RETURN(const Layout layout, DeserializeLayout(Text()));
    const std::string_view values = Text();
    Storage storage = Storage::BorrowReadOnly(values.data(), std::ssize(values));
    storage.owner = bytes().owner;
    TFMT_ASSIGN_OR_RETURN(Tensor importance, Tensor::Wrap(layout, storage));
    return std::make_shared<Tensor>(std::move(importance));
  }

 private:
  std::vector<std::shared_ptr<const Layout>> layouts_;
};

}  // namespace

absl::StatusOr<std::string> Conversion::Encode(const Archive& given) const {
  ConversionEncoder out;
  out.Put(&ArchiveInternals::CatalogOf(given) != &model_.catalog());  // Whether it was unjoined.
  out.Put(requantize_);
  std::error_code ignored;
  out.PutText(std::filesystem::absolute(target_.path, ignored).native());
  out.Put(target_.type);
  TFMT_RETURN_IF_ERROR(out.PutMetadata(target_.metadata));
  out.Put(target_.is_typed);
  out.PutOptional(target_.shard_size);
  out.Put(target_.allow.size());
  for (const Loss loss : target_.allow) out.Put(loss);
  out.PutMap(target_.old_names);
  out.PutMap(target_.text_files);
  out.Put(!unarranged_.empty());
  const std::vector<Decision>& decisions = unarranged_.empty() ? decisions_ : unarranged_;
  out.Put(decisions.size());
  for (const Decision& decision : decisions) out.PutDecision(decision);
  for (const Decision& decision : decisions_)
    TFMT_RETURN_IF_ERROR(out.PutImportance(decision.importance.get()));
  return std::move(out).Finish();
}

absl::StatusOr<std::unique_ptr<Conversion>> Conversion::Decode(const Archive& given,
                                                               const Source& bytes) {
  ConversionDecoder in(bytes);
  TFMT_ASSIGN_OR_RETURN(const Archive input,
                        in.Get<bool>() ? ArchiveInternals::Unjoined(given) : given);
  std::unique_ptr<Conversion> self(new Conversion(input, in.Get<bool>()));
  ExportTarget& target = self->target_;
  target = {std::string(in.Text()), in.Get<FileType>(), in.Pairs(), in.Get<bool>(), in.Optional()};
  for (int64_t left = in.Count(); left > 0; --left) target.allow.insert(in.Get<Loss>());
  target.old_names = in.Map();
  target.text_files = in.Map();
  target.source_folder = ArchiveInternals::FolderOf(input);
  target.input_files = IdsOf(FilesBehind(input));
  if (self->model_.catalog().typed_metadata != nullptr)
    target.input_metadata = input.metadata_in_place();
  const bool is_unarranged = in.Get<bool>();
  for (int64_t left = in.Count(); left > 0; --left) {
    TFMT_ASSIGN_OR_RETURN(self->decisions_.emplace_back(), in.OneDecision(input));
  }
  TFMT_RETURN_IF_ERROR(in.status());
  if (is_unarranged)
    TFMT_RETURN_IF_ERROR(Arrange(self->model_, target.type, target.allow, self->decisions_));
  for (Decision& decision : self->decisions_) {
    TFMT_ASSIGN_OR_RETURN(decision.importance, in.Importance());
  }
  TFMT_RETURN_IF_ERROR(in.status());
  return self;
}

}  // namespace tfmt
