#include "interop/dlpack/version.h"
#include "support/random.h"

namespace tfmt {
namespace {

TEST(DLPack, CarriesTheValuesOfAnyTensorWithNoNegativeStride) {
  Random random(70);
  for (int trial = 0; trial < 500; ++trial) {
    const Tensor tensor = random.AnyTensor(random.AnyDType(), random.Shape(300));
    DLManagedTensorVersioned* lent = Must(ToDLPack(tensor));
    for (int i = 0; i < tensor.rank(); ++i) ASSERT_GE(lent->dl_tensor.strides[i], 0);
    const bool copied = (lent->flags & dlpack::kCopiedFlag) != 0;
    const Tensor back = Must(FromDLPack(lent));
    ASSERT_EQ(back.shape(), tensor.shape());
    if (back.dtype() == tensor.dtype()) {
      ASSERT_EQ(BitsOf(back), BitsOf(tensor));
      ASSERT_EQ(BitsOf(Must(FromDLPack(Must(ToLegacyDLPack(tensor))))), BitsOf(tensor));
    } else {
      ASSERT_EQ(ValuesOf(back), ValuesOf(tensor));
    }
    if (tensor.layout().element_count() > 0) {
      ASSERT_EQ(back.data() != tensor.data(), copied);
    }
  }
}

TEST(DLPack, SharesWhatItCanAndSaysWhyNot) {
  const Tensor last = Iota(L(kF32, {2, 3, 4, 5}, "nhwc"));
  const Tensor shared = Must(FromDLPack(Must(ToDLPack(last, Copying::kNever))));
  EXPECT_EQ(shared.data(), last.data());
  EXPECT_EQ(shared.layout().strides(), last.layout().strides());
  EXPECT_TRUE(Fails(ToDLPack(Must(Slice(last, 0, {}, {}, -1)), Copying::kNever), "negative"));
  EXPECT_TRUE(Fails(ToDLPack(Iota(L(kF32, {2, 9, 2}, "aBc8b")), Copying::kNever), "strides alone"));

  const Tensor fixed = Must(last.Rebind(Storage::BorrowReadOnly(last.data(), 480)));
  EXPECT_NE(Must(FromDLPack(Must(ToDLPack(fixed)))).data(), last.data());
  EXPECT_FALSE(Must(FromDLPack(Must(ToDLPack(fixed, Copying::kNever)))).storage().writable);
  EXPECT_TRUE(Fails(ToLegacyDLPack(fixed, Copying::kNever), "read-only"));
}

TEST(DLPack, CallsTheDeleterOnceAndNotAfterAnError) {
  float values[] = {0, 1, 2, 3, 4, 5};
  int64_t shape[] = {2, 3};
  int64_t strides[] = {-3, -1};
  int calls = 0;
  DLManagedTensor managed = {
      {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 20},
      &calls,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_EQ(ValuesOf(Must(FromDLPack(&managed))), (Numbers{5, 4, 3, 2, 1, 0}));
  EXPECT_EQ(calls, 1);
  managed.dl_tensor.dtype.code = kDLComplex;
  EXPECT_TRUE(Fails(FromDLPack(&managed), "no dtype"));
  managed.dl_tensor.device.device_type = kDLCUDA;
  EXPECT_TRUE(Fails(FromDLPack(&managed), "move it to the CPU"));
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tfmt
