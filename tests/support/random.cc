#include "support/random.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "cpu/plan/tuning.h"
#include "formats/tag.h"

namespace tfmt {

Random::Random(uint64_t seed) : engine_(seed) {
#ifdef TFMT_PLUGINS
  [[maybe_unused]] static const bool loaded = [] {
    // tools/device-bundle takes the tests to another machine.
    const char* moved = std::getenv("TFMT_PLUGINS");
    for (const char* name : {"int4_panel", "morton", "xor_swizzle"})
      Must(LoadPlugin(Cat(moved != nullptr ? moved : TFMT_PLUGINS, "/lib", name, ".so")));
    return true;
  }();
#endif
}

std::vector<int> Random::Permutation(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int i = rank - 1; i > 0; --i) std::swap(order[i], order[Between(0, i)]);
  return order;
}

Dims Random::Shape(int64_t most_elements) {
  Dims shape(Pick({0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 5}), 1);
  int64_t room = most_elements;
  for (const int axis : Permutation(static_cast<int>(shape.size()))) {
    const int64_t extent = OneIn(3) ? Pick({8, 16, 32, 64, 128, 256}) + Pick({0, 0, 0, -1, 1})
                                    : Between(1, Pick({3, 8, 20, 100}));
    room /= shape[axis] = std::min(extent, room);
  }
  if (!shape.empty() && OneIn(60)) shape[Between(0, std::ssize(shape) - 1)] = 0;
  return shape;
}

Dims Random::BroadcastableTo(DimSpan shape) {
  if (!OneIn(3)) return {shape.begin(), shape.end()};
  Dims smaller(shape.begin() + (OneIn(2) ? 0 : Between(0, std::ssize(shape))), shape.end());
  for (int64_t& extent : smaller) extent = OneIn(2) ? 1 : extent;
  return smaller;
}

std::string Random::Tag(int rank, bool image) {
  tfmt::Tag tag = {Permutation(rank), {}};
  const auto axis = [&] { return static_cast<int>(Between(0, rank - 1)); };
  for (int64_t blocks = Pick({0, 0, 1, 1, 1, 2, 3}); blocks > 0; --blocks) {
    tag.blocks.push_back({axis(), Pick({2, 2, 3, 4, 4, 5, 8, 8, 16, 16, 24})});
  }
  if (image) tag.blocks.push_back({axis(), 4});
  return AbstractName(tag);
}

Layout Random::Contiguous(DType dtype, DimSpan shape) {
  const int rank = static_cast<int>(shape.size());
  const int64_t elements = L(dtype, shape).element_count();
  static const std::vector<FormatKind> kinds = [] {
    std::vector<FormatKind> all = FormatKinds();
    std::erase_if(all, [](const FormatKind& kind) {
      return !kind.examples.empty() && F(kind.examples[0]).is_encoded();
    });
    return all;
  }();
  while (true) {
    std::string name = "strided";
    if (const FormatKind kind = Pick(kinds); !kind.examples.empty()) name = Pick(kind.examples);
    if (rank > 0 && OneIn(3)) name = Tag(rank, false);
    if (rank > 0 && OneIn(20)) {
      name = Cat("image2d(axis=", Between(1, rank), ",pitch_bytes=32,tag=", Tag(rank, true), ")");
    }
    const absl::StatusOr<Layout> layout = Layout::Create(dtype, shape, F(name));
    if (layout.ok() && layout->span().high_elem <= 8 * elements + 4096) return *layout;
  }
}

Layout Random::WithOddStrides(const Layout& layout) {
  Dims strides = layout.strides();
  int64_t stride = std::max<int64_t>(layout.span().high_elem, 1);
  for (const int64_t own : strides) stride = std::min(stride, std::max<int64_t>(own, 1));
  stride *= Pick({1, 1, 2, 3});
  Dims outer(layout.rank());
  const auto& digits = layout.map().digits;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    outer[digit->axis] = digit->size;
  }
  for (const int axis : Permutation(layout.rank())) {
    strides[axis] = OneIn(4) ? -stride : stride;
    stride = stride * std::max<int64_t>(outer[axis], 1) + Pick({0, 0, 1, 3});
  }
  const auto odd = Layout::Create(layout.dtype(), layout.shape(), layout.format(), strides);
  // Only blocked and strided layouts have all their inner digits below every outer stride.
  const std::string kind = layout.format()->kind();
  if (!odd.ok() || (kind != "blocked" && kind != "strided")) return layout;
  return Must(Layout::Create(layout.dtype(), layout.shape(), layout.format(), strides,
                             Between(0, 3) - odd->span().low_elem));
}

Tensor Random::Over(const Layout& layout) {
  const int64_t size = std::max<int64_t>(layout.byte_range().second, 0);
  const int64_t skew = OneIn(2) ? 0 : Between(0, 63);
  void* block = nullptr;
  if (posix_memalign(&block, 64, std::max<int64_t>(size + skew, 1)) != 0) throw std::bad_alloc();
  const Storage storage = {static_cast<std::byte*>(block) + skew, size, true,
                           std::shared_ptr<void>(block, std::free)};
  for (int64_t i = 0; i < size; i += 8) {
    const uint64_t bits = Bits();
    std::memcpy(storage.data + i, &bits, std::min<int64_t>(8, size - i));
  }
  return Must(Tensor::Wrap(layout, storage));
}

Tensor Random::AnyTensor(DType dtype, DimSpan shape) {
  if (OneIn(2)) return Over(Contiguous(dtype, shape));
  if (OneIn(3)) return Over(WithOddStrides(Contiguous(dtype, shape)));
  const int rank = static_cast<int>(shape.size());
  const std::vector<int> order = Permutation(rank);
  Dims parent(rank);
  Dims steps(rank);
  Dims before(rank);
  for (int axis = 0; axis < rank; ++axis) {
    steps[axis] = OneIn(2 * rank) ? Pick({-1, -1, 2, -2, 3}) : 1;
    before[axis] = OneIn(rank + 1) ? Between(1, 9) : 0;
    parent[order[axis]] =
        before[axis] + shape[axis] * std::abs(steps[axis]) + (OneIn(rank + 1) ? Between(1, 9) : 0);
  }
  Tensor view = Must(Permute(Over(Contiguous(dtype, parent)), order));
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t end = before[axis] + shape[axis] * std::abs(steps[axis]);
    view = Must(Slice(Must(Slice(view, axis, before[axis], end)), axis, {}, {}, steps[axis]));
  }
  return view;
}

void ForEachTarget(const std::function<void()>& test) {
  const std::shared_ptr<void> restore(
      nullptr, [before = SimdTarget()](void*) { SetSimdTarget(before).IgnoreError(); });
  for (const std::string& target : SimdTargets()) {
    SCOPED_TRACE(target);
    Must(SetSimdTarget(target));
    test();
    if (testing::Test::HasFailure()) return;
  }
}

void ForEachTrial(int count, const std::function<void(Random&)>& trial) {
  if (const char* factor = std::getenv("TFMT_TRIALS")) {
    count *= static_cast<int>(ParseInteger(factor).value_or(1));
  }
  const Tuning usual = CurrentTuning();
  const std::shared_ptr<void> restore(nullptr, [&](void*) {
    CurrentTuning() = usual;
    SetParallelFor(nullptr);
    SetThreadCount(0);
  });
  SetThreadCount(3);
  uint64_t seed = 0;
  ForEachTarget([&] {
    for (int i = 0; i < count && !testing::Test::HasFailure(); ++i) {
      Random random(++seed);
      Tuning& tuning = CurrentTuning() = usual;
      if (!random.OneIn(3)) {
        tuning.tile_traffic = random.Pick({64, 256, 1024, 4096, 16384});
        tuning.panel_traffic = tuning.tile_traffic / random.Pick({1, 4, 16});
      }
      if (random.OneIn(3)) tuning.stream_traffic = 0;
      if (random.OneIn(3)) tuning.thread_traffic = 1;
      // Backwards, so that a task that writes another's share is not covered up.
      SetParallelFor([](int tasks, const auto& task) {
        while (tasks > 0) task(--tasks);
      });
      SCOPED_TRACE(Cat("seed ", seed));
      try {
        trial(random);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    }
  });
}

}  // namespace tfmt
