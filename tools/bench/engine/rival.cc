#include "bench/engine/rival.h"

#include <algorithm>
#include <unordered_map>

#include "interop/onednn/support.h"

namespace tfmt::bench {
namespace {

using onednn::CpuEngine;

// Primitives with their arguments.
class Route {
 public:
  void Reorder(const dnnl::memory& from, const dnnl::memory& to) {
    const dnnl::reorder::primitive_desc reorder(from, to);
    Append(reorder, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  void Add(const dnnl::memory& a, const dnnl::memory& b, const dnnl::memory& sum) {
    Append(onednn::Add(a.get_desc(), b.get_desc(), sum.get_desc(), CpuEngine()),
           {{DNNL_ARG_SRC_0, a}, {DNNL_ARG_SRC_1, b}, {DNNL_ARG_DST, sum}});
  }

  // Through the C interface, which spares oneDNN an allocation per call.
  void operator()() const {
    static const dnnl::stream stream(CpuEngine());
    for (const Step& step : steps_) {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(step.primitive.get(), stream.get(),
                                 static_cast<int>(step.arguments.size()), step.arguments.data()),
          "could not execute a primitive");
    }
  }

  const std::string& name() const { return name_; }

 private:
  struct Step {
    dnnl::primitive primitive;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  void Append(const dnnl::primitive_desc_base& description,
              std::initializer_list<std::pair<int, dnnl::memory>> arguments) {
    name_ += Cat(name_.empty() ? "" : " + ", description.impl_info_str());
    Step& step = steps_.emplace_back(Step{dnnl::primitive(description.get()), {}});
    for (const auto& [role, memory] : arguments) {
      step.arguments.push_back({role, memories_.emplace_back(memory).get()});
    }
  }

  std::string name_;
  std::vector<Step> steps_;
  std::vector<dnnl::memory> memories_;
};

// Bit i of `reordered` says that input i is first brought into the output's format.
absl::StatusOr<Route> AdditionRoute(absl::Span<const Tensor> inputs, const Tensor& output,
                                    std::vector<dnnl::memory> memories, int reordered) {
  Route route;
  for (int i = 0; i < 2; ++i) {
    if ((reordered >> i & 1) == 0) continue;
    if (inputs[i].format() == output.format()) return Invalid("it is in that format already");
    TFMT_ASSIGN_OR_RETURN(const Layout layout,
                          Layout::Create(inputs[i].dtype(), inputs[i].shape(), output.format()));
    TFMT_ASSIGN_OR_RETURN(const dnnl::memory::desc desc, onednn::ToDesc(layout));
    const dnnl::memory temporary(desc, CpuEngine());
    route.Reorder(std::exchange(memories[i], temporary), temporary);
  }
  route.Add(memories[0], memories[1], memories[2]);
  return route;
}

absl::StatusOr<Rival> FindRoute(absl::Span<const Tensor> inputs, const Tensor& output) {
  std::vector<dnnl::memory> memories;
  for (size_t i = 0; i <= inputs.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(const onednn::Memory wrapped,
                          onednn::ToMemory(i < inputs.size() ? inputs[i] : output, CpuEngine()));
    memories.push_back(wrapped.memory);
  }
  if (inputs.size() == 1) {
    const auto make = [memories] {
      Route route;
      route.Reorder(memories[0], memories[1]);
      return route;
    };
    const Route route = make();
    return Rival{route.name(), route, [make] { make()(); }};
  }
  std::vector<Route> routes;
  for (int reordered = 0; reordered < 4; ++reordered) {
    const absl::StatusOr<Route> route =
        onednn::Catching([&] { return AdditionRoute(inputs, output, memories, reordered); });
    if (route.ok()) routes.push_back(*route);
  }
  // The reference code is hundreds of times slower than any other, so it is only a last resort.
  const auto is_reference = [](const Route& route) { return route.name().ends_with("ref:any"); };
  if (!std::all_of(routes.begin(), routes.end(), is_reference)) std::erase_if(routes, is_reference);
  if (routes.empty()) return Invalid("there is no route");
  const std::vector<double> seconds =
      Race({routes.begin(), routes.end()}, is_reference(routes[0]) ? 1 : 3);
  const Route& best = routes[std::min_element(seconds.begin(), seconds.end()) - seconds.begin()];
  return Rival{best.name(), best, nullptr};
}

}  // namespace

std::optional<Rival> OneDnnRoute(absl::Span<const Tensor> inputs, const Tensor& output) {
  absl::StatusOr<Rival> rival = onednn::Catching([&] { return FindRoute(inputs, output); });
  return rival.ok() ? std::optional(*std::move(rival)) : std::nullopt;
}

}  // namespace tfmt::bench
