#include "bench/engine/measure.h"

#include <omp.h>

#include <cstring>
#include <fstream>
#include <random>

#include "bench/engine/rival.h"
#include "bench/engine/timing.h"
#include "compute/reference.h"
#include "core/arithmetic.h"
#include "core/status.h"
#include "interop/onednn/version.h"
#include "tfmt/tfmt.h"

namespace tfmt::bench {
namespace {

constexpr int64_t kPage = 4096;
constexpr int64_t kTinyTraffic = 16 << 10;

// The operands lie one after another in one block, and the copy goes from its first half to its
// second, so all contenders use the same memory.
struct Buffers {
  Storage block;
  std::vector<Tensor> inputs;
  std::optional<Tensor> output;
};

void FillRandomly(const Tensor& tensor, std::mt19937_64& random) {
  constexpr int64_t kDistinct = 1021;
  std::vector<uint64_t> values(kDistinct);
  std::uniform_real_distribution<double> value(IsSigned(tensor.dtype()) ? -100 : 0, 100);
  for (uint64_t& bits : values) bits = reference::Encode(tensor.dtype(), value(random));
  const int64_t slots = tensor.storage().size_bytes * 8 / BitWidth(tensor.dtype());
  uint64_t state = random();
  for (int64_t i = 0; i < slots; ++i) {
    state = state * 6364136223846793005 + 1;
    reference::StoreBits(tensor, i, values[(state >> 32) % kDistinct]);
  }
}

absl::StatusOr<Buffers> MakeBuffers(const Case& test) {
  Buffers buffers;
  const int64_t size = test.Traffic() + kPage * (std::ssize(test.inputs) + 2);
  TFMT_ASSIGN_OR_RETURN(buffers.block, Storage::Allocate(size));
  std::memset(buffers.block.data, 0xFF, size);
  int64_t used = 0;
  const auto place = [&](const Layout& layout) {
    const int64_t at = std::exchange(used, used + RoundUp(layout.size_bytes(), kPage));
    return *Tensor::Wrap(layout, Storage::Borrow(buffers.block.data + at, layout.size_bytes()));
  };
  std::mt19937_64 random(size);
  for (const Layout& input : test.inputs) {
    FillRandomly(buffers.inputs.emplace_back(place(input)), random);
  }
  buffers.output = place(test.output);
  return buffers;
}

absl::Status CheckOutput(const Buffers& buffers) {
  const Tensor& output = *buffers.output;
  TFMT_ASSIGN_OR_RETURN(const Tensor expected, Tensor::Zeros(output.layout()));
  if (buffers.inputs.size() == 1) {
    reference::Reorder(buffers.inputs[0], expected);
  } else {
    TFMT_ASSIGN_OR_RETURN(const Tensor a, Broadcast(buffers.inputs[0], output.shape()));
    TFMT_ASSIGN_OR_RETURN(const Tensor b, Broadcast(buffers.inputs[1], output.shape()));
    const bool wraps = !IsFloat(a.dtype()) && a.dtype() == b.dtype() && a.dtype() == output.dtype();
    reference::ForEachElement({a.layout(), b.layout(), output.layout()}, [&](const int64_t* at) {
      const uint64_t x = reference::LoadBits(a, at[0]);
      const uint64_t y = reference::LoadBits(b, at[1]);
      reference::Real sum = reference::Decode(a.dtype(), x) + reference::Decode(b.dtype(), y);
      if (IsFloat(a.dtype()) && BitWidth(a.dtype()) <= 32) sum = static_cast<float>(sum);
      reference::StoreBits(expected, at[2], wraps ? x + y : reference::Encode(output.dtype(), sum));
    });
  }
  if (reference::SameUpToNan(output, expected)) return absl::OkStatus();
  return absl::InternalError("the output differs from the reference's");
}

std::optional<int64_t> PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes << 10;
  }
  return std::nullopt;
}

bool ResetPeak() { return static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5\n"); }

Contender Copy(const Storage& block, int64_t bytes, int threads) {
  std::byte* from = block.data;
  std::byte* to = block.data + RoundUp(bytes, kPage);
  if (threads == 1) return [=] { std::memcpy(to, from, bytes); };
  return [=] {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int part = 0; part < threads; ++part) {
      const auto start = [&](int n) { return std::min(RoundUp(bytes * n / threads, 64), bytes); };
      std::memcpy(to + start(part), from + start(part), start(part + 1) - start(part));
    }
  };
}

absl::StatusOr<Plan> MakePlan(const Buffers& buffers) {
  const std::vector<Tensor>& in = buffers.inputs;
  return in.size() == 1 ? Plan::Create(in[0].layout(), buffers.output->layout())
                        : Plan::Create(in[0] + in[1], *buffers.output);
}

}  // namespace

absl::StatusOr<Result> Measure(const Case& test, const Options& options) {
  omp_set_num_threads(options.threads);
  onednn::TurnCachesOff();
  TFMT_ASSIGN_OR_RETURN(const Buffers buffers, MakeBuffers(test));
  const Tensor& output = *buffers.output;
  Result result;
  const std::optional<int64_t> before = ResetPeak() ? PeakResidentBytes() : std::nullopt;
  TFMT_ASSIGN_OR_RETURN(const Plan plan, MakePlan(buffers));
  TFMT_RETURN_IF_ERROR(plan.Run(buffers.inputs, output));
  if (before) result.extra_bytes = std::max<int64_t>(*PeakResidentBytes() - *before, 0);
  result.plan = plan.ToString();
  if (!options.quick) TFMT_RETURN_IF_ERROR(CheckOutput(buffers));

  const bool reorder = buffers.inputs.size() == 1;
  const auto run = [&, from = buffers.inputs[0].data(), to = output.data()](const Plan& ready) {
    (reorder ? ready.Run(from, to) : ready.Run(buffers.inputs, output)).IgnoreError();
  };
  std::vector<Contender> contenders = {[&] { run(plan); },
                                       Copy(buffers.block, test.Traffic() / 2, options.threads)};
  const std::optional<Rival> rival =
      options.quick ? std::nullopt : OneDnnRoute(buffers.inputs, output);
  // oneDNN's scalar fallback takes seconds on a large case, and counts in no ratio.
  const double first_run = rival ? Race({rival->run}, 1)[0] : 0;
  const bool hopeless = first_run > 0.1 && first_run > 50 * Race({contenders[1]}, 1)[0];
  if (rival && !hopeless) contenders.push_back(rival->run);
  const std::vector<double> seconds = Race(contenders, options.rounds);
  result.tfmt_seconds = seconds[0];
  result.copy_seconds = seconds[1];
  if (!rival) return result;
  result.onednn_seconds = hopeless ? first_run : seconds[2];
  result.onednn_impl = rival->implementation;
  if (!reorder || test.Traffic() > kTinyTraffic) return result;
  const std::vector<double> cold =
      Race({[&] { run(*MakePlan(buffers)); }, rival->create_and_run}, options.rounds);
  result.tfmt_cold_seconds = cold[0];
  result.onednn_cold_seconds = cold[1];
  return result;
}

}  // namespace tfmt::bench
