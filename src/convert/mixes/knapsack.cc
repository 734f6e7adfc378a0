#include "convert/mixes/knapsack.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>

namespace tfmt {
namespace {

using Items = std::vector<std::vector<SizeAndLoss>>;
using Choices = std::vector<size_t>;

struct Upgrade {
  friend bool operator<(const Upgrade& a, const Upgrade& b) {
    return std::tie(a.gain, a.item, a.option) < std::tie(b.gain, b.item, b.option);
  }

  double gain;  // For each byte.
  size_t item;
  size_t option;
};

// Takes the upgrade that gains most for each byte, for as long as any fits.
Choices UpgradeGreedily(const Items& items, Choices choices, int64_t room) {
  const auto cost = [&](size_t item, size_t option) {
    return items[item][option].size - items[item][choices[item]].size;
  };
  for (size_t item = 0; item < items.size(); ++item) room += cost(item, 0);
  std::priority_queue<Upgrade> upgrades;
  const auto offer_best_of = [&](size_t item) {
    Upgrade best = {0, item, 0};
    for (size_t option = choices[item] + 1; option < items[item].size(); ++option) {
      const double gain = (items[item][choices[item]].loss - items[item][option].loss) /
                          (static_cast<double>(cost(item, option)) + 1);
      if (cost(item, option) <= room && gain > best.gain) best = {gain, item, option};
    }
    if (best.gain > 0) upgrades.push(best);
  };
  for (size_t item = 0; item < items.size(); ++item) offer_best_of(item);
  while (!upgrades.empty()) {
    const Upgrade next = upgrades.top();
    upgrades.pop();
    if (cost(next.item, next.option) <= room) {
      room -= cost(next.item, next.option);
      choices[next.item] = next.option;
    }
    offer_best_of(next.item);
  }
  return choices;
}

double LossOfChoices(const Items& items, const Choices& choices) {
  double loss = 0;
  for (size_t item = 0; item < items.size(); ++item) loss += items[item][choices[item]].loss;
  return loss;
}

}  // namespace

std::vector<size_t> ChooseWithin(const Items& items, int64_t room) {
  const Choices smallest(items.size(), 0);
  Choices best = UpgradeGreedily(items, smallest, room);
  // A large item may find its room gone when its turn comes. So each of the largest also goes
  // first.
  constexpr size_t kLargest = 8;
  std::vector<size_t> by_size(items.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, {}, [&](size_t item) { return -items[item][0].size; });
  by_size.resize(std::min(by_size.size(), kLargest));
  for (const size_t item : by_size) {
    Choices start = smallest;
    for (start[item] = 1; start[item] < items[item].size(); ++start[item]) {
      if (items[item][start[item]].size - items[item][0].size > room) break;
      Choices choices = UpgradeGreedily(items, start, room);
      if (LossOfChoices(items, choices) < LossOfChoices(items, best)) best = std::move(choices);
    }
  }
  return best;
}

}  // namespace tfmt
