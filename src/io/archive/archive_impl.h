// An open archive: its catalog, and reading tensors from it.
//
// Take Get("w", nChw16c) for a tensor with the variants nchw and nChw16c. The method With() finds
// its entry, and Choose() picks the second variant, because that has the wanted addresses. Load()
// asks the PayloadReader for its bytes, which verifies their checksums the first time, and wraps
// them in a tensor. If no variant had those addresses, Get would load the first and reorder it.

#ifndef TFMT_IO_ARCHIVE_ARCHIVE_IMPL_H_
#define TFMT_IO_ARCHIVE_ARCHIVE_IMPL_H_

#include <mutex>
#include <unordered_map>

#include "base/status.h"
#include "io/archive/internals.h"
#include "io/archive/payload_reader.h"

namespace tfmt {

class Archive::Impl {
 public:
  using Entry = Catalog::Entry;
  using Use = PayloadReader::Use;

  static absl::StatusOr<Archive> Open(const std::shared_ptr<const Source>& file,
                                      const std::string& path, const OpenOptions& options);
  static absl::StatusOr<Archive> OpenUrl(const std::string& url, const OpenOptions& options);
  // `name` is where the folder `path` is now.
  static absl::StatusOr<Archive> OpenFolder(const std::string& name, const std::string& path,
                                            const OpenOptions& options);

  Impl(std::string label, Catalog catalog, const OpenOptions& options)
      : label_(std::move(label)),
        catalog_(std::move(catalog)),
        options_(options),
        payloads_(catalog_, options) {}

  // The same file with its arrays as they lie. Requires that the catalog has `unjoined`.
  absl::StatusOr<Archive> Unjoined() const;

  const Catalog& catalog() const { return catalog_; }
  const AllowedLosses& allow() const { return options_.allow; }
  const Metadata& TextMetadata() const;
  const PayloadReader& payloads() const { return payloads_; }
  bool Contains(std::string_view name) const { return by_name_.contains(name); }

  // Returns `use(entry)`, with the file and the tensor put before any error.
  template <typename Use>
  auto With(std::string_view name, Use use) const -> decltype(use(Entry())) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) {
      constexpr size_t kMostToCompare = 10'000;
      const bool few = catalog_.names.size() <= kMostToCompare;
      return absl::NotFoundError(Cat(label_, " has no tensor ", Quoted(name),
                                     few ? Suggestion(name, catalog_.names) : ""));
    }
    auto result = use(*found->second);
    if (result.ok()) return result;
    return Within(Cat(label_, ": tensor ", Quoted(name)), std::move(result));
  }

  // Refuses an entry whose dtype tfmt lacks.
  static absl::Status CheckKnown(const Entry& entry);

  // The variant to read for `wanted`: one with its addresses, else the first that needs no plug-in.
  static size_t Choose(const Entry& entry, const Layout* wanted);

  absl::StatusOr<Tensor> Load(const Entry& entry, size_t variant, Use use) const;
  // Reads only the chunks that hold the slices.
  absl::StatusOr<Tensor> LoadSlice(const Entry& entry, size_t variant,
                                   absl::Span<const AxisSlice> slices) const;
  absl::StatusOr<LoadedTensor> Get(const Entry& entry, const Layout& wanted, Copying copying) const;

  absl::Status Verify(const Entry& entry) const;
  absl::Status Advise(std::string_view name, Source::Advice advice) const;

 private:
  friend class ArchiveInternals;

  static absl::StatusOr<Archive> Check(const std::string& label, Catalog catalog,
                                       std::optional<FileId> file, const OpenOptions& options);

  // The alignment that the user is promised for an array.
  int AlignmentOf(const Catalog::Array& array) const;
  // The key of a gathered tensor among the copies of payloads. It is past those of all payloads.
  size_t KeyOfPieces(const Entry& entry) const {
    return catalog_.payloads.size() + (&entry - catalog_.entries.data());
  }
  absl::Status IndexNames();

  std::string label_;
  Catalog catalog_;
  OpenOptions options_;
  PayloadReader payloads_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
  std::optional<FileId> file_;
  ArchiveInternals::Loader loader_;  // If set, tensors come from it and not from the payloads.
  bool loader_is_free_ = false;      // Whether it only hands out tensors that exist.
  std::string recipe_;  // How its tensors were made from those of another archive, if they were.
  // The text of typed metadata holds a whole tokenizer, so it is made only if it is asked for.
  mutable std::once_flag text_made_;
  mutable Metadata text_;
};

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_ARCHIVE_IMPL_H_
