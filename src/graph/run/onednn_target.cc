// Asking oneDNN which formats it has kernels for.

#include <algorithm>
#include <mutex>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/run/integer_primitive.h"
#include "graph/run/primitive.h"
#include "tfmt/runtime.h"

namespace tfmt::graph {
namespace {

// Rough rates of one core. Only their ratios to the planner's estimates matter.
constexpr double kProductsPerCycle = 14;
constexpr double kBytesPerCycle = 16;

struct Offer {
  PrimitiveFormats formats;
  Primitive::Quality quality;
  double slowness;  // 1 for oneDNN's own wish.
  bool keeps_weights_packed = false;
};

// The one offer for a node that has a kernel on integers.
Offer IntegerOffer(const Graph& graph, const Node& node, const Primitive& primitive) {
  constexpr double kSlownessOfIntegers = 0.25;
  const Format format = IntegerFormat(graph, node);
  return {{format, primitive.weights, format}, primitive.quality, kSlownessOfIntegers, true};
}

std::vector<Format> ActivationFormats(int rank) {
  if (rank < 3 || rank > 5) return {Format()};
  return {ChannelsLast(rank), ChannelBlocks(rank, 16), ChannelBlocks(rank, 8), Format()};
}

std::string_view IsaOf(const Primitive& primitive) {
  const std::string_view name = primitive.desc.impl_info_str();
  return name.substr(name.rfind(':') + 1);
}

// With `weights`, only offers that take them as they lie.
std::vector<Offer> AskOneDnn(const Graph& graph, const Node& node, std::optional<Format> weights) {
  const std::vector<Format> formats =
      ActivationFormats(Slides(node) ? graph.value(node.inputs[0]).layout->rank() : 0);
  const absl::StatusOr<Primitive> wish =
      node.op == "Conv" ? MakePrimitive(graph, node, {}) : absl::NotFoundError("");
  std::vector<Offer> offers;
  for (const Format destination : formats) {
    // A first convolution, of few channels, reads plain activations and writes blocks.
    for (const Format source : node.op == "Conv" ? formats : std::vector{destination}) {
      if (source != destination && source != Format() && source != formats[0]) continue;
      PrimitiveFormats asked = {source, weights, destination};
      if (OwnInputCount(node) > 1 && !weights) asked.weights = BestWeights(graph, node, asked);
      const absl::StatusOr<Primitive> primitive = MakePrimitive(graph, node, asked);
      if (!primitive.ok()) continue;
      double slowness = destination == Format() && formats.size() > 1 ? 3 : 1;
      if (wish.ok()) {
        const bool wished = primitive->desc.src_desc(0) == wish->desc.src_desc(0) &&
                            primitive->desc.dst_desc(0) == wish->desc.dst_desc(0);
        slowness = IsaOf(*primitive) != IsaOf(*wish) ? 2 : wished ? 1 : 1.15;
        // On AVX2, oneDNN 3 wishes for channels last, and its kernels for blocks are faster.
        if (IsaOf(*wish) == "avx2" && slowness < 2 && destination == formats[2]) slowness = 0.85;
      }
      offers.push_back({asked, primitive->quality, slowness});
    }
  }
  return offers;
}

Primitive::Quality BestOf(const std::vector<Offer>& offers) {
  Primitive::Quality best = Primitive::Quality::kReference;
  for (const Offer& offer : offers) best = std::min(best, offer.quality);
  return best;
}

// Keeps the offers that pass `test`, unless none does.
template <typename Test>
void Prefer(std::vector<Offer>& offers, Test test) {
  if (std::any_of(offers.begin(), offers.end(), test)) std::erase_if(offers, std::not_fn(test));
}

double CyclesOf(const Graph& graph, const Node& node, Format source) {
  const Layout& input = *graph.value(node.inputs[0]).layout;
  const Layout& result = *graph.value(node.outputs[0]).layout;
  const double moving = static_cast<double>(InFormat(input, source).value_or(input).size_bytes() +
                                            result.size_bytes()) /
                        kBytesPerCycle;
  if (!HasWeights(node)) return moving;
  const int64_t depth =
      Slides(node) ? graph.value(node.inputs[1]).layout->element_count() / result.shape()[1]
                   : input.shape().back();
  return moving + static_cast<double>(result.element_count()) * static_cast<double>(depth) /
                      kProductsPerCycle;
}

class OneDnn final : public Target {
 public:
  explicit OneDnn(Activations activations) : activations_(activations) {}

  std::vector<Choice> Choices(const Graph& graph, const Node& node) const override {
    std::vector<Choice> choices;
    const std::vector<Offer> offers =
        RunsOnOneDnn(graph, node) ? OffersFor(graph, node) : std::vector<Offer>();
    if (offers.empty()) {
      for (const Format format : ActivationFormats(graph.value(node.outputs[0]).layout->rank())) {
        choices.push_back(
            Uniform(graph, node, format, BytesTouched(graph, node, format) / kBytesPerCycle));
      }
    }
    for (const Offer& offer : offers) {
      const PrimitiveFormats& formats = offer.formats;
      Choice& choice =
          choices.emplace_back(Uniform(graph, node, *formats.destination,
                                       CyclesOf(graph, node, *formats.source) * offer.slowness));
      const std::optional<Format> own[] = {formats.source, formats.weights, Format()};
      for (size_t i = 0; i < OwnInputCount(node); ++i) {
        // Packed constants stay so in the file. For a kernel on floats they are decoded at load.
        const bool packed = IsPacked(graph.value(BehindReorders(graph, node.inputs[i])));
        choice.inputs[i] = packed && !offer.keeps_weights_packed ? std::nullopt : own[i];
      }
    }
    return choices;
  }

  bool CanFuse(const Graph& graph, const Node& fused) const override {
    if (!RunsOnOneDnn(graph, fused)) return Is(graph, fused, OpInfo::Kind::kElementwise);
    return Cached(fusable_, graph, fused, [&] {
      if (const absl::StatusOr<Primitive> integer = MakeIntegerPrimitive(graph, fused);
          integer.ok()) {
        // Otherwise the engine applies them to the kernel's floats. That is no slower than a node
        // of their own, unless that node would have read integers.
        return integer->post_ops == fused.post_ops.size() ||
               std::ranges::count(fused.post_ops, "Quantize", &PostOp::op) == 0;
      }
      Node alone = fused;
      alone.inputs.resize(OwnInputCount(fused));
      alone.post_ops.clear();
      const absl::StatusOr<Primitive> with = MakePrimitive(graph, fused, {});
      const absl::StatusOr<Primitive> without = MakePrimitive(graph, alone, {});
      return with.ok() && without.ok() && with->post_ops == fused.post_ops.size() &&
             with->quality <= without->quality;
    });
  }

  // Where oneDNN has no such kernel, the executor dequantizes and quantizes as a part of the node.
  // So one file suits CPUs with and without VNNI.
  bool HasIntegerKernel(const Graph& graph, const Node& node) const override {
    return OpOf(graph, node) != nullptr;
  }

  bool MixesFormats() const override { return true; }

  std::vector<std::string> Operators() const override {
    return {"Gelu", "HardSwish", "LayerNormalization", "Silu"};
  }

 private:
  std::vector<Offer> OffersFor(const Graph& graph, const Node& node) const {
    return Cached(offers_, graph, node, [&] {
      if (const absl::StatusOr<Primitive> integer = MakeIntegerPrimitive(graph, node); integer.ok())
        return std::vector{IntegerOffer(graph, node, *integer)};
      std::vector<Offer> offers = AskOneDnn(graph, node, {});
      const Primitive::Quality best = BestOf(offers);
      if (const std::optional<Format> packed = ArrangedWeights(graph, node)) {
        std::vector<Offer> as_they_lie = AskOneDnn(graph, node, packed);
        if (!as_they_lie.empty() && BestOf(as_they_lie) <= best) offers = std::move(as_they_lie);
      }
      Prefer(offers,
             [least = BestOf(offers)](const Offer& offer) { return offer.quality == least; });
      if (activations_ == Activations::kFastest || !Slides(node)) return offers;
      const Format last = ChannelsLast(graph.value(node.outputs[0]).layout->rank());
      Prefer(offers, [&](const Offer& offer) {
        const Format format = *offer.formats.destination;
        return activations_ == Activations::kChannelsLast ? format == last
                                                          : format != last && format != Format();
      });
      return offers;
    });
  }

  // The format of constant weights that are in another than row-major already.
  static std::optional<Format> ArrangedWeights(const Graph& graph, const Node& node) {
    if (!HasWeights(node)) return std::nullopt;
    const Value& weights = graph.value(BehindReorders(graph, node.inputs[1]));
    return IsConstant(weights) && !IsPacked(weights) && FormatOf(weights) != Format()
               ? std::optional(FormatOf(weights))
               : std::nullopt;
  }

  // Models repeat their layers, and oneDNN takes a while to answer.
  template <typename Answer, typename Ask>
  Answer Cached(std::map<std::string, Answer>& answers, const Graph& graph, const Node& node,
                Ask ask) const {
    const onednn::PlannedThreads threads(ThreadCount());
    // Another graph may have a node of this signature with other scales and weights.
    if (HasWeights(node) && graph.value(node.inputs[0]).scaling) return ask();
    const std::string key = Cat(ThreadCount(), SignatureOf(graph, node),
                                ArrangedWeights(graph, node).value_or(Format()).name());
    const std::lock_guard lock(mutex_);
    if (const auto found = answers.find(key); found != answers.end()) return found->second;
    return answers[key] = ask();
  }

  Activations activations_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<Offer>> offers_;
  mutable std::map<std::string, bool> fusable_;
};

}  // namespace

std::unique_ptr<Target> OneDnnTarget(Activations activations) {
  return std::make_unique<OneDnn>(activations);
}

}  // namespace tfmt::graph
