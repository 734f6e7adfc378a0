#include "convert/mixes/imatrix_file.h"

#include <cmath>

#include "base/status.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"
#include "tfmt/element.h"
#include "tfmt/reduce.h"

namespace tfmt {
namespace {

constexpr std::string_view kImatrixKeyStart = "quantize.imatrix.";

// Each weight has the tensors NAME.in_sum2 and NAME.counts, which counts the tokens of each expert.
absl::Status ReadGgufImatrix(ImatrixFile& file) {
  constexpr std::string_view kSums = ".in_sum2";
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(file.path));
  for (const std::string& name : archive.names()) {
    if (!name.ends_with(kSums)) continue;
    const std::string weight = name.substr(0, name.size() - kSums.size());
    TFMT_ASSIGN_OR_RETURN(Tensor sums, archive.Get(name));
    if (sums.dtype() != DType::kF32 || sums.layout().is_encoded() || sums.rank() == 0 ||
        sums.layout().element_count() == 0)
      return Invalid("its tensor ", Quoted(name), " must have f32 numbers");
    const absl::StatusOr<Tensor> counts = archive.Get(weight + ".counts");
    const int64_t rows = sums.layout().element_count() / sums.shape().back();
    if (!counts.ok() || counts->layout().element_count() != rows)
      return Invalid("it needs a tensor ", Quoted(weight + ".counts"), " with ",
                     CountText(rows, "number"));
    TFMT_ASSIGN_OR_RETURN(sums, Reshape(sums, {rows, sums.shape().back()}));
    TFMT_ASSIGN_OR_RETURN(const Tensor mean, Mean(*counts));
    TFMT_ASSIGN_OR_RETURN(const double count, GetElement<double>(mean, {}));
    if (!(count >= 0 && count < INFINITY))
      return Invalid("its tensor ", Quoted(weight + ".counts"), " has numbers that are no counts");
    file.entries.emplace(weight, ImatrixFile::Entry{std::move(sums), count > 0 ? count : 1});
  }
  if (file.entries.empty())
    return Invalid("it has no tensor named *", kSums, "; llama-imatrix writes such a file");
  TFMT_ASSIGN_OR_RETURN(const TypedMetadata metadata, archive.typed_metadata());
  file.chunks = FindInteger(metadata, "imatrix.chunk_count").value_or(0);
  if (const MetadataValue* value = FindValue(metadata, "imatrix.datasets")) {
    const auto* texts = std::get_if<std::vector<std::string>>(&value->items);
    if (texts != nullptr && !texts->empty()) file.dataset = texts->front();
  }
  return absl::OkStatus();
}

// The file is a count of entries, the entries, and perhaps a count of chunks and the data set's
// name. An entry is a name, a count of calls, and floats. Counts and lengths are s32.
absl::Status ReadDatImatrix(const Storage& bytes, ImatrixFile& file) {
  std::string_view rest = TextOf(bytes);
  const auto number = [&] {
    int32_t value = -1;
    if (rest.size() < sizeof value) return value;
    std::memcpy(&value, rest.data(), sizeof value);
    rest.remove_prefix(sizeof value);
    return value;
  };
  // Empty unless a length and that many items follow.
  const auto run = [&](int64_t item_bytes) {
    const int64_t size = number() * item_bytes;
    const std::string_view items = rest.substr(0, size > 0 && size <= std::ssize(rest) ? size : 0);
    rest.remove_prefix(items.size());
    return items;
  };
  absl::Status malformed =
      Invalid("it is cut short, or is neither of the two forms that llama-imatrix writes");
  const int32_t entries = number();
  if (entries < 1) return malformed;
  for (int32_t i = 0; i < entries; ++i) {
    const std::string_view name = run(1);
    const int32_t calls = number();
    const std::string_view floats = run(sizeof(float));
    if (name.empty() || calls < 0 || floats.empty()) return malformed;
    Storage own = bytes;
    own.data += floats.data() - TextOf(bytes).data();
    own.size_bytes = std::ssize(floats);
    TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, {own.size_bytes / 4}));
    TFMT_ASSIGN_OR_RETURN(Tensor sums, Tensor::Wrap(layout, std::move(own)));
    if (!file.entries.emplace(name, ImatrixFile::Entry{std::move(sums), std::max<double>(calls, 1)})
             .second)
      return Invalid("it has two entries for ", Quoted(name));
  }
  file.chunks = std::max(number(), 0);
  file.dataset = run(1);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ImatrixFile> ImatrixFile::Read(const std::string& path) {
  ImatrixFile file = {path};
  const auto read = [&]() -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const auto source,
                          Source::Open({{path}}, {.map = true, .writable = false}));
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, source->Read(0, source->size()));
    return TextOf(bytes).starts_with(kGgufMagic) ? ReadGgufImatrix(file)
                                                 : ReadDatImatrix(bytes, file);
  };
  TFMT_RETURN_IF_ERROR(Within("the importance matrix " + Quoted(path), read()));
  return file;
}

TypedMetadata ImatrixFile::Record() const {
  TypedMetadata record;
  const auto add_text = [&](std::string_view key, const std::string& text) {
    record.pairs.push_back(
        {Cat(kImatrixKeyStart, key), {std::vector{IsUtf8(text) ? text : Printable(text)}}});
  };
  const auto add_count = [&](std::string_view key, int64_t count) {
    record.pairs.push_back(
        {Cat(kImatrixKeyStart, key), {std::vector{static_cast<uint32_t>(count)}}});
  };
  add_text("file", path);
  if (!dataset.empty()) add_text("dataset", dataset);
  add_count("entries_count", std::ssize(entries));
  if (chunks > 0) add_count("chunks_count", chunks);
  return record;
}

bool IsImatrixKey(std::string_view key) { return key.starts_with(kImatrixKeyStart); }

}  // namespace tfmt
