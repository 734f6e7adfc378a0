// Archives. tfmt/_files.py gives them their Python form.

#include <mutex>

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

// Python code may share a writer between threads, and calls run without the GIL.
struct Writer {
  explicit Writer(ArchiveWriter opened) : writer(std::move(opened)) {}

  void Use(absl::FunctionRef<absl::Status(ArchiveWriter&)> use) {
    Unlocked(
        [&] {
          const std::lock_guard lock(mutex);
          return writer ? use(*writer) : Invalid("the writer is closed");
        },
        About::kFile);
  }

  std::mutex mutex;
  std::optional<ArchiveWriter> writer;
};

OpenOptions ToOpenOptions(int checksums, bool map) {
  return {.checksums = static_cast<Checksums>(checksums), .map = map, .writable = true};
}

std::vector<AxisSlice> ToSlices(const nb::list& slices) {
  std::vector<AxisSlice> all;
  for (const nb::handle slice : slices) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 1;
    if (!PySlice_Check(slice.ptr())) Raise(PyExc_TypeError, "expected slices");
    if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    all.push_back({start, stop, step});
  }
  return all;
}

void BindReader(nb::module_& module) {
  nb::class_<Archive>(module, "Reader")
      .def_static("open",
                  [](nb::handle path, int checksums, bool map) {
                    return Unlocked(
                        [&, file = ToPath(path)] {
                          return Archive::Open(file, ToOpenOptions(checksums, map));
                        },
                        About::kFile);
                  })
      .def_static("from_bytes",
                  [](nb::handle buffer, int checksums) {
                    return Unlocked(
                        [&, bytes = ToStorage(buffer)] {
                          return Archive::FromBytes(bytes, ToOpenOptions(checksums, true));
                        },
                        About::kFile);
                  })
      .def("names", &Archive::names)
      .def("metadata", &Archive::metadata)
      .def("contains", &Archive::Contains)
      .def("describe",
           [](const Archive& self, std::string_view name) {
             const StoredTensor stored = Unwrap(self.Describe(name));
             std::vector<Layout> variants = {stored.layout};
             for (const StoredVariant& other : stored.other_variants)
               variants.push_back(other.layout);
             return nb::make_tuple(nb::tuple(nb::cast(variants)), stored.offset, stored.size_bytes,
                                   stored.quantized, stored.pieces, stored.total_bytes);
           })
      .def("get_slice",
           [](const Archive& self, std::string_view name, const nb::list& slices) {
             return Unlocked([&, all = ToSlices(slices)] { return self.GetSlice(name, all); },
                             About::kIndex);
           })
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
             Unlocked([&, destination = ToTensor(out, Copying::kNever)] {
               return self.ReadInto(name, destination);
             });
           })
      .def("prefetch", [](const Archive& self,
                          std::string_view name) { Unlocked([&] { return self.Prefetch(name); }); })
      .def("verify", [](const Archive& self, std::string_view name) {
        Unlocked([&] { return self.Verify(name); });
      });
}

void BindWriter(nb::module_& module) {
  nb::class_<Writer>(module, "Writer")
      .def_static(
          "create",
          [](nb::handle path, const Metadata& metadata, std::optional<int64_t> shard_size) {
            return new Writer(
                Unwrap(ArchiveWriter::Create(ToPath(path), metadata, shard_size), About::kFile));
          },
          "path"_a, "metadata"_a, Any("shard_size"))
      .def_static("create_part",
                  [](nb::handle path, std::string_view save_id, int number) {
                    return new Writer(Unwrap(
                        ArchiveWriter::CreatePart(ToPath(path), save_id, number), About::kFile));
                  })
      .def(
          "add",
          [](Writer& self, std::string_view name, const Tensor& tensor,
             const std::vector<Layout>& layouts, const std::optional<Quantization>& quantization) {
            self.Use([&](ArchiveWriter& writer) {
              return writer.Add(name, tensor, {layouts, quantization});
            });
          },
          "name"_a, "tensor"_a, "layouts"_a, Any("quantization"))
      .def("add_piece",
           [](Writer& self, std::string_view name, const Tensor& piece,
              const std::vector<int64_t>& origin, const std::vector<int64_t>& shape) {
             self.Use([&](ArchiveWriter& writer) {
               return writer.AddPiece(name, piece, origin, shape);
             });
           })
      .def("commit",
           [](Writer& self) { self.Use([](ArchiveWriter& writer) { return writer.Commit(); }); })
      .def("close", [](Writer& self) {
        const nb::gil_scoped_release released;
        const std::lock_guard lock(self.mutex);
        self.writer.reset();
      });
}

}  // namespace

void BindFiles(nb::module_& module) {
  BindReader(module);
  BindWriter(module);
  module.def("save", [](nb::handle path, const NamedTensors& tensors, const Metadata& metadata) {
    Unlocked([&, file = ToPath(path)] { return Save(file, tensors, metadata); }, About::kFile);
  });
  module.def("join_parts", [](nb::handle path, std::string_view save_id, int count,
                              const Metadata& metadata) {
    Unlocked([&, file = ToPath(path)] { return JoinParts(file, save_id, count, metadata); },
             About::kFile);
  });
  module.def(
      "content_hash",
      [](nb::handle x) { return Unlocked([tensor = ToTensor(x)] { return ContentHash(tensor); }); },
      "x"_a);
}

}  // namespace tfmt::python
