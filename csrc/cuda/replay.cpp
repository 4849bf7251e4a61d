#include "cuda/replay.h"

#include <algorithm>

namespace ferrule::cuda {
namespace {

constexpr int kMinLaunches = 3;  // a graph's own launch costs as much as two kernels'
constexpr int kMaxAttempts = 2;
constexpr size_t kMaxEntries = 64;

// A whole graph saves a few microseconds a run and takes a millisecond to make, so an entry makes
// this many and never replaces one. It also remembers this many lists of addresses.
constexpr size_t kMaxWholes = 8;

bool repeats(const std::shared_ptr<const Launch>& launch) { return !launch || launch->repeats; }

bool is_worth_a_graph(const Plan& plan, CallRange calls) {
  const auto first = plan.launches.begin();
  return std::count_if(first + calls.begin, first + calls.end,
                       [](const auto& launch) { return launch != nullptr; }) >= kMinLaunches;
}

// Null if it fails, as it does when another thread synchronises the whole device meanwhile. Nothing
// has run in either case, and a failure that is not the capture's own will recur without it.
Handle capture(const Driver& driver, void* stream, FunctionRef<void()> launch) {
  if (driver.begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != 0) return {};
  bool whole = true;
  try {
    launch();
  } catch (const std::exception&) {
    whole = false;
  }
  void *recorded = nullptr, *instance = nullptr;
  if (driver.end_capture(stream, &recorded) != 0) return {};
  const Handle graph(recorded, {driver.destroy_graph.address});
  if (!whole || driver.instantiate_graph(&instance, graph.get(), 0) != 0) return {};
  return {instance, {driver.destroy_instance.address}};
}

}  // namespace

Replays::Entry::Entry(const Work& work) : plan(work.plan), arena(work.arena) {
  const auto is_fixed = [&](size_t call) {
    return !plan->launches[call] || (plan->launches[call]->repeats && work.segment.stays_put(call));
  };
  const size_t count = plan->launches.size();
  for (CallRange calls = {0, 0}; calls.begin < count; calls.begin = calls.end) {
    const bool fixed = is_fixed(calls.begin);
    while (calls.end < count && is_fixed(calls.end) == fixed) ++calls.end;
    parts.push_back({calls, fixed && is_worth_a_graph(*plan, calls) ? kMaxAttempts : 0});
  }
  can_be_whole =
      is_worth_a_graph(*plan, {0, count}) && std::ranges::all_of(plan->launches, repeats);
  seen_once.emplace_front(work.addresses.begin(), work.addresses.end());
}

Replays::Recording* Replays::Entry::whole_at(std::span<std::byte* const> addresses) {
  const auto is_same = [&](const Addresses& known) { return std::ranges::equal(known, addresses); };
  for (auto& [known, recording] : wholes) {
    if (is_same(known)) return &recording;
  }
  if (!can_be_whole || wholes.size() == kMaxWholes) return nullptr;
  if (const auto seen = std::ranges::find_if(seen_once, is_same); seen != seen_once.end()) {
    wholes.emplace_back(std::move(*seen), Recording{{0, plan->launches.size()}, kMaxAttempts});
    seen_once.erase(seen);
    return &wholes.back().second;
  }
  if (seen_once.size() == kMaxWholes) seen_once.pop_back();
  seen_once.emplace_front(addresses.begin(), addresses.end());
  return nullptr;
}

bool Replays::replay(Recording& recording, const Work& work) const {
  if (!recording.graph && recording.attempts_left > 0) {
    --recording.attempts_left;
    recording.graph = capture(driver_, stream_, [&] { work.launch(recording.calls); });
  }
  if (recording.graph) driver_.call(driver_.launch_graph, recording.graph.get(), stream_);
  return recording.graph != nullptr;
}

void Replays::submit(const Work& work) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.plan == work.plan && known.arena == work.arena;
  });
  if (entry == entries_.end()) {
    work.launch_all();
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    entries_.emplace_front(work);
    return;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  if (Recording* whole = entry->whole_at(work.addresses); whole && replay(*whole, work)) return;
  for (Recording& part : entry->parts) {
    if (!replay(part, work)) work.launch(part.calls);
  }
}

}  // namespace ferrule::cuda
