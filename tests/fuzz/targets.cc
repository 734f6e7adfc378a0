#include "targets.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "encoding/encoding.h"
#include "io/system/checksum.h"
#include "tfmt/digit_format.h"
#include "tfmt/tfmt.h"

namespace tfmt {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

void Use(const Tensor& tensor) {
  if (tensor.layout().element_count() > 1 << 14) return;
  // A field of groups is part of the payload, and may name a group that does not exist.
  const absl::Status hashed = ContentHash(tensor).status();
  Require(hashed.ok() || (tensor.layout().is_encoded() && absl::IsDataLoss(hashed)));
  Require(To(tensor, Format(), DType::kF64).ok() == hashed.ok());
  if (tensor.layout().is_encoded()) {
    Requantize(tensor, ParseFormat("matmul_nbits").value()).IgnoreError();
    if (tensor.rank() > 0) Take(tensor, {-1, 0}).IgnoreError();
    if (const auto values = To(tensor, Format()); values.ok())
      To(*values, tensor.format()).IgnoreError();
  }
  Require(DeserializeLayout(SerializeLayout(tensor.layout().Collapse())).ok());
}

bool FuzzFile(std::string_view input) {
  // A block of its own, so that a read past its end is caught.
  const std::vector<char> bytes(input.begin(), input.end());
  const absl::StatusOr<Archive> archive = Archive::FromBytes(
      Storage::BorrowReadOnly(bytes.data(), std::ssize(bytes)), {.checksums = Checksums::kNever});
  if (!archive.ok()) return false;
  Require(archive->typed_metadata().value().pairs.size() == archive->metadata().size());
  for (const std::string& name : archive->names()) {
    archive->Verify(name).IgnoreError();
    const StoredTensor stored = archive->Describe(name).value();
    if (stored.size_bytes > 1 << 20) continue;
    if (const auto tensor = archive->Get(name); tensor.ok()) Use(*tensor);
    if (const auto part = archive->GetSlice(name, {{1, {}, 2}}); part.ok()) Use(*part);
    for (const StoredVariant& variant : stored.other_variants) {
      if (const auto loaded = archive->Get(name, variant.layout); loaded.ok()) Use(loaded->tensor);
    }
    if (const auto set = archive->GetSet(name); set.ok()) {
      const auto first = set->first.Get(set->second, Dims(set->first.grid().size()));
      if (first.ok()) Use(*first);
    }
  }
  return true;
}

// No mutation would get past the checksums, so they are made right again.
std::string WithRightChecksums(std::string file) {
  uint64_t header[8];
  if (file.size() < sizeof header) return file;
  std::memcpy(header, file.data(), sizeof header);
  if (header[2] <= file.size()) {
    header[3] = file.size() - header[2];
    header[4] = Checksum(file.data() + header[2], static_cast<int64_t>(header[3]));
  }
  header[7] = Checksum(header, 56);
  std::memcpy(file.data(), header, sizeof header);
  return file;
}

bool FuzzFormat(std::string_view text) {
  const absl::StatusOr<Format> format = ParseFormat(text);
  if (!format.ok()) return false;
  Require(ParseFormat(format->name()).value() == *format);
  const auto layout = Layout::Create(DType::kU4, Dims((*format)->rank().value_or(3), 2), *format);
  if (!layout.ok()) return true;
  Require(DeserializeLayout(SerializeLayout(*layout)).value() == *layout);
  if (layout->size_bytes() < 1 << 14) Use(Tensor::Zeros(*layout).value());
  return true;
}

bool FuzzDescription(std::string_view text) {
  const auto made = NewEncodedFormat("fuzzed", {}, text);
  if (!made.ok()) return false;
  // Formats are never freed, so this one is not made. The archive's fuzzer computes with encodings.
  const Encoding& encoding = *EncodingOf(**made);
  DrawEncoding(encoding);
  Require(SameMeaning(ParseEncoding(PrintEncoding(encoding)).value(), encoding));
  return true;
}

Tensor Sample(DType dtype, DimSpan shape, const char* format = "strided") {
  return Tensor::Zeros(Layout::Create(dtype, shape, ParseFormat(format).value()).value()).value();
}

template <typename Write>
std::string Written(const char* extension, Write write) {
  const std::string path =
      std::filesystem::temp_directory_path() / Cat("tfmt-seed-", getpid(), extension);
  Require(write(path).ok());
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  std::filesystem::remove(path);
  return bytes.str();
}

absl::Status WriteRichArchive(const std::string& path) {
  ArchiveWriter writer = ArchiveWriter::Create(path, {{"k", "v"}}).value();
  const Tensor x = Sample(DType::kF16, {2, 5}).WithAxisNames("NC").value();
  const Layout image = Sample(DType::kF16, {2, 5}, "image2d(axis=1,pitch_bytes=32)").layout();
  const TensorSet set = TensorSet::Create({2}, {image, std::nullopt}).value();
  absl::Status status = writer.Add("x", x, {{image, Sample(DType::kF16, {2, 5}, "aB4b").layout()}});
  status.Update(writer.AddOpaque("x", "key", x.storage()));
  status.Update(writer.AddSequences("s", {x, SequenceOrder::kBatchMajor, {1, 5}}));
  status.Update(writer.Add("tied", x));
  status.Update(writer.AddSet("set", set, Sample(DType::kU8, {set.size_bytes()}).storage()));
  status.Update(writer.Commit());
  return status;
}

absl::Status WritePieces(const std::string& path) {
  ArchiveWriter writer = ArchiveWriter::Create(path).value();
  absl::Status status = writer.AddPiece("cut", Sample(DType::kF16, {2, 5}), {0, 0}, {4, 5});
  status.Update(writer.AddPiece("cut", Sample(DType::kF16, {2, 5}, "ba"), {2, 0}, {4, 5}));
  status.Update(writer.Commit());
  return status;
}

absl::Status WriteSwizzled(const std::string& path) {
  static const absl::Status registered = RegisterFormatKind(
      DigitKind("seed_tiles", "", {{0}, {1}, {1, 4}}, {{2, 2, 0}, {1, 0, 3}}).value());
  Require(registered.ok());
  return Save(path, {{"x", Sample(DType::kF16, {3, 5}, "seed_tiles")}});
}

absl::Status WriteTyped(const std::string& path) {
  ArchiveWriter writer = ArchiveWriter::Create(path, {}, {}, {Loss::kUnloadable}).value();
  const MetadataValue words = {std::vector<std::string>{"a", "bc"}, true};
  const MetadataValue flags = {std::vector<bool>{true, false}, true};
  absl::Status status = writer.SetTypedMetadata({{{"general.alignment", {std::vector<uint32_t>{8}}},
                                                  {"split.count", {std::vector<uint16_t>{1}}},
                                                  {"nested", {std::vector{words, flags}, true}}}});
  status.Update(writer.Add("q", Sample(DType::kF32, {2, 32}, "q4_0")));
  status.Update(writer.AddUnknown("u", {FileType::kGguf, "TQ1_0", {256}},
                                  Sample(DType::kU8, {54}).storage()));
  status.Update(writer.Add("h", Sample(DType::kF16, {1, 3})));
  status.Update(writer.Commit());
  return status;
}

}  // namespace

bool Fuzz(std::string_view parser, std::string_view input) {
  if (parser == "format") return FuzzFormat(input);
  if (parser == "description") return FuzzDescription(input);
  return parser == "archive" ? FuzzFile(WithRightChecksums(std::string(input))) : FuzzFile(input);
}

std::vector<std::string> Seeds(std::string_view parser) {
  const auto saved = [](const char* extension, const NamedTensors& tensors) {
    return Written(extension, [&](const std::string& path) { return Save(path, tensors); });
  };
  const NamedTensors plain = {{"a", Sample(DType::kF32, {2, 3})}, {"b", Sample(DType::kBool, {})}};
  if (parser == "safetensors") return {saved(".safetensors", plain)};
  if (parser == "gguf") return {saved(".gguf", {plain[0]}), Written(".gguf", WriteTyped)};
  if (parser == "npy") return {saved(".npy", {plain[0]}), saved(".npz", plain)};
  constexpr const char* kEncodings[] = {"q4_k",
                                        "q8_k",
                                        "iq4_nl_4x4",
                                        "nf4",
                                        "gptq(act_order=true,group_size=32)",
                                        "torch_int4(isa=avx2,group_size=32)",
                                        "xnnpack_int8"};
  if (parser == "description") {
    std::vector<std::string> texts;
    for (const char* name : kEncodings)
      texts.push_back(DescribeEncoding(*ParseFormat(name))->description);
    return texts;
  }
  if (parser == "archive") {
    const Tensor q =
        Quantize(plain[0].second, {}, DType::kU4, {.axis = 1, .group_size = 2}).value();
    std::vector<std::string> files = {saved(".tfmt", {plain[0]}), saved(".tfmt", {{"q", q}}),
                                      Written(".tfmt", WriteRichArchive),
                                      Written(".tfmt", WritePieces), Written(".tfmt", WriteTyped)};
    files.push_back(Written(".tfmt", WriteSwizzled));
    for (const char* name : kEncodings) {
      const Dims block = DescribeEncoding(*ParseFormat(name))->block_shape;
      files.push_back(saved(".tfmt", {{"e", Sample(DType::kF32, block, name)}}));
    }
    return files;
  }
  std::vector<std::string> names;
  for (const FormatKind& kind : FormatKinds()) {
    names.insert(names.end(), kind.examples.begin(), kind.examples.end());
  }
  return names;
}

}  // namespace tfmt
