#include "support/testing.h"

namespace tfmt {
namespace {

std::string Safetensors(const std::string& json, std::string_view data) {
  const uint64_t length = json.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&length), 8), json, data);
}

absl::StatusOr<Archive> OpenSafetensors(const std::string& json, std::string_view data) {
  const Folder folder;
  WriteFile(folder / "model", Safetensors(json, data));
  return Archive::Open(folder / "model");
}

TEST(Safetensors, WritesAnyLayoutInLogicalOrder) {
  const Folder folder;
  Must(Save(folder / "m.safetensors", {{"m", Iota(L(kU8, {2, 3}, "ba"))}}, {{"k", "\"v\""}}));
  EXPECT_EQ(ReadFile(folder / "m.safetensors"),
            Safetensors(R"({"__metadata__":{"k":"\"v\""},)"
                        R"("m":{"dtype":"U8","shape":[2,3],"data_offsets":[0,6]}}    )",
                        std::string("\0\1\2\3\4\5", 6)));
  Must(Save(folder / "m.safetensors", {{"m", Iota(L(kF32, {2, 3}, "ba"))}}));
  EXPECT_EQ(SlotsOf(Must(Must(Archive::Open(folder / "m.safetensors")).Get("m"))),
            (Numbers{0, 1, 2, 3, 4, 5}));
}

TEST(Safetensors, RoundTripsEveryDTypeThatItHas) {
  const Folder folder;
  NamedTensors tensors;
  for (const DType dtype : AllDTypes()) {
    if (BitWidth(dtype) >= 8) tensors.emplace_back(DTypeName(dtype), Iota(L(dtype, {3})));
  }
  Must(Save(folder / "m.safetensors", tensors));
  const Archive archive = Must(Archive::Open(folder / "m.safetensors"));
  for (const auto& [name, tensor] : tensors) {
    const LoadedTensor loaded = Must(archive.Get(name, tensor.layout(), Copying::kNever));
    EXPECT_EQ(BytesOf(loaded.tensor), BytesOf(tensor));
  }
}

TEST(Safetensors, RefusesToDropInformation) {
  const Folder folder;
  const Tensor quantized = Must(Quantize(Iota(L(kF32, {4})), {}, kS8));
  EXPECT_TRUE(Fails(Save(folder / "m.safetensors", {{"q", quantized}}), "--dtype f32"));
  EXPECT_TRUE(Fails(Save(folder / "m.safetensors", {{"q", Iota(L(kU4, {4}))}}), "--dtype"));
  EXPECT_TRUE(folder.List().empty());
}

TEST(Safetensors, LoadsMisalignedPayloads) {
  const std::string json = R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  ASSERT_EQ(json.size(), 54U);
  const Archive archive = Must(OpenSafetensors(json, std::string("\0\0\x80\x3f\0\0\0\x40", 8)));
  const Tensor tensor = Must(archive.Get("a"));
  const auto* values = static_cast<const float*>(tensor.data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(values) % alignof(float), 0U);
  EXPECT_EQ(values[1], 2);
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const auto one = [](std::string_view fields) { return Cat(R"({"a":{)", fields, "}}"); };
  const std::string good = one(R"("dtype":"U8","shape":[2],"data_offsets":[0,2])");
  EXPECT_TRUE(Fails(OpenSafetensors(good, "x"), "cut off"));
  EXPECT_TRUE(Fails(OpenSafetensors(good, "xyz"), "after its end"));
  EXPECT_TRUE(Fails(OpenSafetensors("{]", ""), "not valid JSON"));
  EXPECT_TRUE(Fails(OpenSafetensors(one(R"("dtype":"C64")"), ""), "dtype 'C64'"));
  EXPECT_TRUE(Fails(OpenSafetensors(one(R"("dtype":"U8","shape":[-1])"), ""), "from 0 up"));
  EXPECT_TRUE(Fails(OpenSafetensors(one(R"("dtype":"U8","shape":[3],"data_offsets":[0,2])"), "xy"),
                    "takes 3 bytes"));
  EXPECT_TRUE(Fails(OpenSafetensors(one(R"("dtype":"U8","shape":[1],"data_offsets":[1,2])"), "xy"),
                    "starts at byte 1"));
}

}  // namespace
}  // namespace tfmt
