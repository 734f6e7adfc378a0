// Random encodings, and the registered ones, against the plain reference.

#include <cmath>

#include "base/text.h"
#include "encoding/placement.h"
#include "support/encodings.h"

namespace tfmt {
namespace {

std::string About(const Tensor& tensor) {
  return tensor.layout().ToString() + "\n" +
         Must(DescribeEncoding(tensor.format())).description.substr(0, 900);
}

Tensor AnyView(Tensor view, Random& random) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t extent = view.shape()[axis];
    if (random.OneIn(2)) continue;
    const int64_t start = random.Between(0, extent - 1);
    view = Must(Slice(view, axis, start, random.Between(start + 1, extent)));
    view = Must(Slice(view, axis, {}, {}, random.Pick({1, 1, 1, -1, 2, 5})));
  }
  if (random.OneIn(3)) view = Must(Permute(view, random.Permutation(view.rank())));
  if (random.OneIn(5)) view = Reshape(view, {-1}, Copying::kNever).value_or(view);
  if (!random.OneIn(10)) return view;
  Dims shape(view.shape().begin(), view.shape().end());
  shape.push_back(2);
  return Must(Broadcast(Must(Unsqueeze(view, -1)), shape));
}

bool CanQuantize(Format format) { return EncodingOf(format)->fit.rule != Encoding::Rule::kNone; }

TEST(Encodings, AnyViewDecodesIntoAnyTensorAsTheReferenceDoes) {
  ForEachTrial(150, [](Random& random) {
    const Format format = AnyEncoding(random);
    Tensor source = RandomlyEncoded(format, ShapeFor(format, random), random);
    if (random.OneIn(2)) source = AnyView(source, random);
    SCOPED_TRACE(About(source));
    const DType dtype = random.Pick({kF32, kF32, kBF16, kF16, kF64, kS8});
    const Tensor actual = random.OneIn(2) ? random.Over(L(dtype, source.shape()))
                                          : random.AnyTensor(dtype, source.shape());
    const Tensor expected = Clone(actual);
    reference::Reorder(source, expected);
    Must(Reorder(source, actual));
    ASSERT_TRUE(SameBuffer(actual, expected)) << actual.layout().ToString();
  });
}

TEST(Encodings, QuantizingIsNearAndGivesTheSameBytesOnEveryTarget) {
  for (uint64_t seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    Random random(seed);
    const Format format = AnyEncoding(random);
    if (!CanQuantize(format)) continue;
    const Tensor values =
        Must(To(Weights(ShapeFor(format, random), random), Format(), random.Pick({kF32, kBF16})));
    const Tensor first = Must(To(values, format));
    SCOPED_TRACE(About(first));
    ForEachTrial(1, [&](Random& /*random*/) {
      EXPECT_EQ(BytesOf(Must(To(values, format))), BytesOf(first));
    });
    EXPECT_EQ(reference::WrongDerivedField(first), "");
    const Encoding& encoding = *EncodingOf(format);
    const int bits = encoding.fields[encoding.terms[kCode][0].field].bits;
    const Numbers wanted = ValuesOf(values);
    const Numbers got = ValuesOf(ReferenceValues(first));
    double squares = 0;
    for (size_t i = 0; i < got.size(); ++i) squares += std::pow(got[i] - wanted[i], 2);
    // The values have a deviation of 1. Floats as codes, and short scales, set a floor.
    EXPECT_LT(std::sqrt(squares / static_cast<double>(got.size())), 0.04 + std::ldexp(3.6, -bits))
        << seed;
  }
}

TEST(Encodings, AConversionIsExactOrFails) {
  int exact = 0;
  ForEachTrial(200, [&](Random& random) {
    const Format from = AnyEncoding(random);
    const Format to =
        random.OneIn(2)
            ? AnyEncoding(random)
            : F(random.Pick({"matmul_nbits(bits=8,group_size=16,scale_dtype=f32)", "q8_0",
                             "mlx(bits=8,group_size=16,scale_dtype=f32)", "q5_1"}));
    const Extents a = EncodingOf(from)->unit;
    const Extents b = EncodingOf(to)->unit;
    const Extents size = {std::lcm(a.rows, b.rows),
                          std::lcm(a.columns, b.columns) * random.Between(1, 2)};
    const Dims shape = ShapeOfMatrix(*EncodingOf(from), size);
    const auto takes = [&](Format format) { return Layout::Create(kF32, shape, format).ok(); };
    if (size.rows * size.columns > 20000 || !takes(from) || !takes(to)) return;
    const Tensor source = CanQuantize(from) && !random.OneIn(5)
                              ? Must(To(Weights(shape, random), from))
                              : RandomlyEncoded(from, shape, random);
    const absl::StatusOr<Tensor> result = To(source, to);
    SCOPED_TRACE(About(source) + Must(DescribeEncoding(to)).description.substr(0, 900));
    if (result.ok()) {
      ++exact;
      EXPECT_TRUE(SameEncodedValues(source, *result));
      EXPECT_EQ(reference::WrongDerivedField(*result), "");
      return;
    }
    ASSERT_TRUE(Fails(result, "exactly"));
    // Any format that the message names must hold the values.
    const std::string message(result.status().message());
    constexpr std::string_view kBefore = "; converting to ";
    if (const size_t at = message.find(kBefore); at != std::string::npos) {
      const size_t start = at + kBefore.size();
      const Format home = F(message.substr(start, message.find(' ', start) - start));
      EXPECT_TRUE(SameEncodedValues(source, Must(To(source, home))));
    }
  });
  EXPECT_GT(exact, 25 * std::ssize(SimdTargets()));
}

TEST(Encodings, ACopyOfAViewKeepsItsValuesOrSaysHowToDecode) {
  int kept = 0;
  ForEachTrial(150, [&](Random& random) {
    const Format format = AnyEncoding(random);
    const Tensor view = AnyView(RandomlyEncoded(format, ShapeFor(format, random), random), random);
    SCOPED_TRACE(About(view));
    EXPECT_EQ(Must(DeserializeLayout(SerializeLayout(view.layout()))), view.layout());
    const absl::StatusOr<Tensor> copy = Copy(view);
    if (!copy.ok()) {
      EXPECT_TRUE(Fails(copy, "f32"));
      return;
    }
    ++kept;
    EXPECT_EQ(copy->format(), format);
    EXPECT_TRUE(SameEncodedValues(view, *copy));
    EXPECT_EQ(reference::WrongDerivedField(*copy), "");
  });
  EXPECT_GT(kept, 30 * std::ssize(SimdTargets()));
}

TEST(Encodings, AWriteToAViewChangesNoOtherValue) {
  int written = 0;
  ForEachTrial(150, [&](Random& random) {
    const Format format = AnyEncoding(random);
    const Dims shape = ShapeFor(format, random);
    const Tensor whole = RandomlyEncoded(format, shape, random);
    const Tensor other = RandomlyEncoded(format, shape, random);
    const Tensor expected = ReferenceValues(whole);
    const uint64_t seed = random.Bits();
    const auto view_of = [&](const Tensor& tensor) {
      Random same(seed);
      const int64_t step = same.Pick({1, 8, 32});
      const int axis = static_cast<int>(same.Between(0, tensor.rank() - 1));
      const int64_t start = same.Between(0, (shape[axis] - 1) / step) * step;
      Tensor part = Must(Slice(tensor, axis, start, start + step * same.Between(1, 8)));
      part = Must(Slice(part, 0, {}, {}, same.Pick({1, 1, -1, 2})));
      return Must(Permute(part, same.Permutation(tensor.rank())));
    };
    const Tensor view = view_of(whole);
    SCOPED_TRACE(About(view));
    const bool copies = !CanQuantize(format) || random.OneIn(2);
    const absl::Status status =
        Reorder(copies ? view_of(other) : Weights(view.shape(), random), view);
    written += status.ok() ? 1 : 0;
    EXPECT_TRUE(status.ok() || absl::IsFailedPrecondition(status)) << status;
    if (status.ok() && copies) {
      EXPECT_TRUE(SameEncodedValues(view, view_of(other)));
    }
    Must(Reorder(ReferenceValues(view), view_of(expected)));
    EXPECT_TRUE(SameBuffer(ReferenceValues(whole), expected));
    EXPECT_EQ(reference::WrongDerivedField(whole), "");
  });
  EXPECT_GT(written, 50 * std::ssize(SimdTargets()));
}

TEST(Encodings, ZerosHasTheValueZeroOrIsRefused) {
  int made = 0;
  ForEachTrial(100, [&](Random& random) {
    const Format format = AnyEncoding(random);
    const Dims shape = ShapeFor(format, random);
    const absl::StatusOr<Tensor> zeros = Tensor::Zeros(Must(Layout::Create(kF32, shape, format)));
    if (!zeros.ok()) {
      EXPECT_NE(zeros.status().message().find("cannot write the value 0"), std::string::npos)
          << zeros.status();
      return;
    }
    SCOPED_TRACE(About(*zeros));
    ++made;
    EXPECT_TRUE(Must(AllEqual(ReferenceValues(*zeros), Must(Tensor::Zeros(L(kF32, shape))))));
    EXPECT_EQ(reference::WrongDerivedField(*zeros), "");
  });
  EXPECT_GT(made, 50);
}

TEST(Encodings, FieldsAndPlanesRebuildATensor) {
  ForEachTrial(60, [](Random& random) {
    const Format format = AnyEncoding(random);
    const Tensor source = RandomlyEncoded(format, ShapeFor(format, random), random);
    SCOPED_TRACE(About(source));
    const Tensor by_fields = Must(Tensor::Empty(source.layout()));
    for (const Encoding::Field& field : EncodingOf(format)->fields) {
      if (!field.is_derived())
        Must(SetField(by_fields, field.name, Must(GetField(source, field.name))));
    }
    EXPECT_TRUE(SameEncodedValues(source, by_fields));
    EXPECT_EQ(reference::WrongDerivedField(by_fields), "");
    std::map<std::string, Tensor> planes;
    for (const Encoding::Plane& plane : EncodingOf(format)->planes)
      planes.emplace(plane.name, Must(GetPlane(source, plane.name)));
    EXPECT_TRUE(SameEncodedValues(source, Must(FromPlanes(format, source.shape(), planes))));
  });
}

TEST(Encodings, PartsOfWholeUnitsJoinAgain) {
  ForEachTrial(60, [](Random& random) {
    const Format format = AnyEncoding(random);
    const Encoding& encoding = *EncodingOf(format);
    Tensor source = RandomlyEncoded(format, ShapeFor(format, random), random);
    const bool columns = source.rank() == 1 || random.OneIn(2);
    if (encoding.flat || (columns && encoding.groups >= 0)) return;
    SCOPED_TRACE(About(source));
    int axis = source.rank() - (columns ? 1 : 2);
    if (const Encoding::Axes& axes = encoding.axes; !axes.empty()) {
      if (columns || axes.rows.size() > 1) return;
      axis = axes.rows[0];
    }
    const int64_t unit = columns ? encoding.unit.columns : encoding.unit.rows;
    const int64_t cut = random.Between(0, source.shape()[axis] / unit) * unit;
    if (source.rank() == 2 && source.shape()[0] > 1 && source.shape()[1] > 1 && cut > 1 &&
        random.OneIn(3)) {
      source = Must(Permute(source, {1, 0}));
      axis = 1 - axis;
    }
    const Tensor joined = Must(
        Concatenate({Must(Slice(source, axis, 0, cut)), Must(Slice(source, axis, cut, {}))}, axis));
    EXPECT_EQ(joined.format(), format);
    EXPECT_TRUE(SameEncodedValues(source, joined));
    EXPECT_EQ(reference::WrongDerivedField(joined), "");
  });
}

TEST(Encodings, ADescriptionReadsBack) {
  Random random(1);
  for (int i = 0; i < 100; ++i) {
    const Format format = RandomEncoding(random);
    const std::string description = Must(DescribeEncoding(format)).description;
    const Layout layout = Must(Layout::Create(kF32, ShapeFor(format, random), format));
    const Format stored = Must(DeserializeLayout(SerializeLayout(layout))).format();
    EXPECT_EQ(Must(DescribeEncoding(stored)).description, description);
    EXPECT_EQ(PrintEncoding(Must(ParseEncoding(description))), description);
  }
}

}  // namespace
}  // namespace tfmt
