#include "runtime/first_sizes.h"

#include <algorithm>

namespace ferrule {
namespace {

// An empty input says least about the others.
void offer(Dims sizes, Dims& candidates) {
  std::ranges::stable_partition(sizes, [](int64_t size) { return size != 0; });
  candidates.insert(candidates.end(), sizes.begin(), sizes.end());
}

// Takes the symbols from `first` on through steps, until they stay as they are.
void settle(const FirstSizes& sizes, size_t first, Dims& values) {
  for (size_t step = first; step < values.size(); ++step) {
    const Dims slots = evaluate(sizes.code, values), before = values;
    for (size_t symbol = first; symbol < values.size(); ++symbol)
      values[symbol] = slots[sizes.rules[symbol - sizes.known].next];
    if (values == before) return;
  }
}

}  // namespace

Dims FirstSizes::choose(Dims values) const {
  using Kind = SizeRule::Kind;
  values.resize(known);
  const Dims given = values;
  values.resize(symbols(), 1);
  bool has_settled = false;
  for (size_t symbol = known; symbol < values.size(); ++symbol) {
    const SizeRule& rule = rules[symbol - known];
    if (rule.kind == Kind::kSettles && !std::exchange(has_settled, true))
      settle(*this, symbol, values);
    Dims candidates, related;
    if (rule.kind == Kind::kGrows) candidates.push_back(0);
    if (rule.kind == Kind::kSettles) candidates.push_back(values[symbol]);
    for (const int other : rule.related) related.push_back(given[other]);
    offer(related, candidates);
    offer(given, candidates);
    candidates.push_back(1);
    const auto allowed = std::ranges::find_if(candidates, [&](int64_t size) {
      values[symbol] = size;
      const Dims slots = evaluate(code, values);
      return std::ranges::all_of(rule.conditions, [&](Slot slot) { return slots[slot] != 0; });
    });
    values[symbol] = allowed == candidates.end() ? candidates.front() : *allowed;
  }
  return values;
}

}  // namespace ferrule
