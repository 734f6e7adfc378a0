// Archives. tfmt/_files.py gives them their Python form.

#include "io/archive/files.h"

#include <mutex>

#include "python/core/bindings.h"
#include "python/long_call.h"

namespace tfmt::python {
namespace {

// Python code may share a writer between threads, and calls run without the GIL.
struct Writer {
  explicit Writer(ArchiveWriter opened) : writer(std::move(opened)) {}

  absl::Status Use(absl::FunctionRef<absl::Status(ArchiveWriter&)> use) {
    const std::lock_guard lock(mutex);
    return writer ? use(*writer) : absl::InvalidArgumentError("the writer is closed");
  }

  void UseUnlocked(absl::FunctionRef<absl::Status(ArchiveWriter&)> use) {
    Unlocked([&] { return Use(use); }, About::kFile);
  }

  std::mutex mutex;
  std::optional<ArchiveWriter> writer;
};

void BindReader(Module& module) {
  nb::class_<Archive>(module, "Reader")
      .def_static("open",
                  [](nb::handle path, int checksums, bool map, bool writable, nb::handle allow) {
                    return Unlocked(
                        [&, file = ToPath(path), allowed = ToAllowed(allow)] {
                          return Archive::Open(file,
                                               {.checksums = static_cast<Checksums>(checksums),
                                                .map = map,
                                                .writable = writable,
                                                .allow = allowed});
                        },
                        About::kFile);
                  })
      .def_static("from_bytes",
                  [](nb::handle buffer, int checksums, nb::handle allow) {
                    return Unlocked(
                        [&, bytes = ToStorage(buffer), allowed = ToAllowed(allow)] {
                          return Archive::FromBytes(
                              bytes,
                              {.checksums = static_cast<Checksums>(checksums), .allow = allowed});
                        },
                        About::kFile);
                  })
      .def("names", &Archive::names)
      .def("metadata", &Archive::metadata)
      .def("typed_metadata",
           [](const Archive& self) {
             return FromTypedMetadata(Unwrap(self.typed_metadata(), About::kFile));
           })
      .def("unjoined", [](const Archive& self) { return Unwrap(Unjoined(self), About::kFile); })
      .def("notes", &Archive::notes)
      .def("unknown",
           [](const Archive& self, std::string_view name) -> nb::object {
             const std::optional<UnknownArray> array = Unwrap(self.Describe(name)).unknown;
             if (!array) return nb::none();
             return nb::make_tuple(array->dtype, ToTuple(array->shape), array->column_major);
           })
      .def("get_bytes",
           [](const Archive& self, std::string_view name) {
             const Storage bytes = Unlocked([&] { return self.GetBytes(name); });
             return RawBytes(Unwrap(
                 Tensor::Wrap(Unwrap(Layout::Create(DType::kU8, {bytes.size_bytes})), bytes)));
           })
      .def("describe",
           [](const Archive& self, std::string_view name) {
             const StoredTensor stored = Unwrap(self.Describe(name));
             std::vector<Layout> variants = {stored.layout};
             for (const StoredVariant& other : stored.other_variants)
               variants.push_back(other.layout);
             return nb::make_tuple(nb::tuple(nb::cast(variants)), stored.offset, stored.size_bytes,
                                   stored.quantized, stored.pieces, stored.total_bytes);
           })
      .def("get", [](const Archive& self,
                     std::string_view name) { return Unlocked([&] { return self.Get(name); }); })
      .def("get_as",
           [](const Archive& self, std::string_view name, Format format, nb::handle dtype,
              bool strict) {
             const Copying copying = strict ? Copying::kNever : Copying::kIfNeeded;
             LoadedTensor loaded = Unlocked(
                 [&, type = ToDType(dtype)] { return self.Get(name, format, type, copying); });
             return std::pair(std::move(loaded.tensor), loaded.copied);
           })
      .def("read_into",
           [](const Archive& self, std::string_view name, nb::handle out) {
             const Tensor destination = ToTensor(out, Copying::kNever);
             Unlocked([&] { return self.ReadInto(name, destination); });
           })
      .def("prefetch", [](const Archive& self,
                          std::string_view name) { Unlocked([&] { return self.Prefetch(name); }); })
      .def("verify", [](const Archive& self, std::string_view name) {
        Unlocked([&] { return self.Verify(name); });
      });
}

void BindWriter(Module& module) {
  nb::class_<Writer>(module, "Writer")
      .def_static(
          "create",
          [](nb::handle path, const Metadata& metadata, std::optional<int64_t> shard_size,
             nb::handle allow) {
            return new Writer(
                Unwrap(ArchiveWriter::Create(ToPath(path), metadata, shard_size, ToAllowed(allow)),
                       About::kFile));
          },
          "path"_a, "metadata"_a, Any("shard_size"), "allow"_a)
      .def_static("create_part",
                  [](nb::handle path, std::string_view save_id, int number) {
                    return new Writer(Unwrap(
                        ArchiveWriter::CreatePart(ToPath(path), save_id, number), About::kFile));
                  })
      .def(
          "add",
          [](Writer& self, std::string_view name, const Tensor& tensor,
             const std::vector<Layout>& layouts, const std::optional<Quantization>& quantization) {
            self.UseUnlocked([&](ArchiveWriter& writer) {
              return writer.Add(name, tensor, {layouts, quantization});
            });
          },
          "name"_a, "tensor"_a, "layouts"_a, Any("quantization"))
      .def("add_piece",
           [](Writer& self, std::string_view name, const Tensor& piece,
              const std::vector<int64_t>& origin, const std::vector<int64_t>& shape) {
             self.UseUnlocked([&](ArchiveWriter& writer) {
               return writer.AddPiece(name, piece, origin, shape);
             });
           })
      .def("set_typed_metadata",
           [](Writer& self, nb::handle pairs) {
             self.UseUnlocked([metadata = ToTypedMetadata(pairs).value()](ArchiveWriter& writer) {
               return writer.SetTypedMetadata(metadata);
             });
           })
      .def("commit",
           [](Writer& self) {
             LongCall().Run(
                 [&] { return self.Use([](ArchiveWriter& writer) { return writer.Commit(); }); });
           })
      .def("close", [](Writer& self) {
        const GilReleased released;
        const std::lock_guard lock(self.mutex);
        self.writer.reset();
      });
}

}  // namespace

void BindFiles(Module& module) {
  BindReader(module);
  BindWriter(module);
  module.def("holds_layouts", [](nb::handle path) {
    return TypeOfPath(ToPath(path)).value_or(FileType::kTfmt) == FileType::kTfmt;
  });
  module.def("join_parts", [](nb::handle path, const std::vector<std::string>& save_ids,
                              const Metadata& metadata) {
    Unlocked([&, file = ToPath(path)] { return JoinParts(file, save_ids, metadata); },
             About::kFile);
  });
  module.def(
      "content_hash",
      [](nb::handle x) { return Unlocked([tensor = ToTensor(x)] { return ContentHash(tensor); }); },
      "x"_a);
}

}  // namespace tfmt::python
