#include "cuda/replay.h"

#include <algorithm>

namespace ferrule::cuda {
namespace {

constexpr size_t kMinLaunches = 3;  // a graph's own launch costs as much as two kernels'
constexpr int kMaxAttempts = 2;

bool is_worth_replaying(const Plan& plan) {
  size_t count = 0;
  for (const auto& launch : plan.launches) {
    if (launch && !launch->repeats) return false;
    count += launch != nullptr;
  }
  return count >= kMinLaunches;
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

void Replays::submit(const Driver& driver, void* stream, const std::shared_ptr<const Plan>& plan,
                     std::span<std::byte* const> addresses, FunctionRef<void()> launch) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.plan == plan && std::ranges::equal(entry.addresses, addresses);
  });
  if (found == entries_.end()) {
    launch();
    if (!is_worth_replaying(*plan)) return;
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    entries_.push_front({plan, {addresses.begin(), addresses.end()}, {}});
    return;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->graph && found->attempts < kMaxAttempts) {
    ++found->attempts;
    found->graph = capture(driver, stream, launch);
  }
  found->graph ? driver.call(driver.launch_graph, found->graph.get(), stream) : launch();
}

}  // namespace ferrule::cuda
