#include "runtime/planner.h"

#include <algorithm>
#include <limits>
#include <map>

#include "platform/redzones.h"
#include "runtime/fork.h"

namespace ferrule {
namespace {

// Places each block in the lowest gap that holds it, which keeps reusing memory that is in cache.
// Only the gaps are searched, and those are few even where thousands of blocks are live.
class ArenaLayout {
 public:
  int64_t place(int64_t bytes) {
    bytes = padded(bytes);
    const auto gap =
        std::ranges::find_if(gaps_, [&](const auto& at) { return at.second - at.first >= bytes; });
    if (gap == gaps_.end() || gap->first > kMaxSize) throw std::bad_alloc();
    const auto [start, end] = *gap;
    gaps_.erase(gap);
    if (start + bytes < end) gaps_.emplace(start + bytes, end);
    size_ = std::max(size_, start + bytes);
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    int64_t end = start + padded(bytes);
    if (const auto after = gaps_.extract(end)) end = after.mapped();
    const auto next = gaps_.lower_bound(start);
    if (next != gaps_.begin() && std::prev(next)->second == start) start = std::prev(next)->first;
    gaps_[start] = end;
  }

  int64_t size() const { return size_; }

 private:
  static int64_t padded(int64_t bytes) {
    return round_up(std::max<int64_t>(bytes, 1) + platform::kRedzoneBytes, kAlignment);
  }

  std::map<int64_t, int64_t> gaps_{{0, std::numeric_limits<int64_t>::max()}};  // start to end
  int64_t size_ = 0;
};

class Planner {
 public:
  Planner(const Segment& segment, Dims symbols, int threads)
      : segment_(segment),
        slots_(evaluate(segment.code, symbols)),
        signature_{{}, {}, threads},
        uses_left_(segment.buffers.size()),
        sized_(segment.buffers.size()) {
    plan_.symbols = std::move(symbols);
    plan_.buffers.resize(segment.buffers.size());
    plan_.steps.reserve(segment.calls.size());
  }

  Plan finish() && {
    for (const Check& check : segment_.checks) {
      if (slots_[check.condition] != 0) continue;
      Dims shown;
      read(check.shown, shown);
      throw RunError(check.site, std::move(shown));
    }
    for (const Call& call : segment_.calls) {
      for (const View& view : call.operands) ++uses_left_[view.buffer];
    }
    for (const Call& call : segment_.calls) at_site(call.site, [&] { add(call); });
    plan_.arena_bytes = arena_.size();
    return std::move(plan_);
  }

 private:
  void add(const Call& call) {
    read(call.parameters, signature_.parameters);
    signature_.operands.resize(call.operands.size());
    std::vector<Plan::Address> addresses(call.operands.size());
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const View& view = call.operands[i];
      if (!sized_[view.buffer]) place(view.buffer);
      lay_out(view, signature_.operands[i]);
      addresses[i] = locate(view, signature_.operands[i]);
    }
    const auto results = std::span(signature_.operands).first(call.results);
    if (std::ranges::any_of(results, [](const Layout& result) { return result.count() > 0; })) {
      Launch launch = (*call.kernel)(signature_);
      plan_.scratch_bytes =
          std::max(plan_.scratch_bytes,
                   round_up(launch.scratch_bytes + platform::kRedzoneBytes, kAlignment));
      const int64_t workspace = launch.workspace_bytes ? arena_.place(launch.workspace_bytes) : 0;
      if (launch.workspace_bytes) arena_.release(workspace, launch.workspace_bytes);
      plan_.steps.push_back({std::move(launch), std::move(addresses), workspace, call.site});
    }
    for (const View& view : call.operands) {
      if (--uses_left_[view.buffer] == 0 && is_temporary(view.buffer)) {
        arena_.release(plan_.buffers[view.buffer].offset, plan_.buffers[view.buffer].bytes);
      }
    }
  }

  void place(int index) {
    const Buffer& buffer = segment_.buffers[index];
    Plan::Placement& placement = plan_.buffers[index];
    read(buffer.shape, placement.shape);
    placement.bytes = checked_count(placement.shape) * size_of(buffer.dtype);
    if (is_temporary(index)) placement.offset = arena_.place(placement.bytes);
    sized_[index] = true;
  }

  // A stride that leads to no element may be anything, as in a slice with an enormous step.
  // Kernels get a modest one in its place, so that their arithmetic cannot overflow.
  void lay_out(const View& view, Layout& layout) const {
    layout.dtype = view.dtype;
    read(view.shape, layout.shape);
    read(view.strides, layout.strides);
    const bool is_empty = layout.count() == 0;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      int64_t& stride = layout.strides[axis];
      if ((is_empty || layout.shape[axis] == 1) && (stride > kMaxSize || stride < -kMaxSize))
        stride = 0;
    }
  }

  // Kernels trust their layouts, so this is the one place where a stray view would be caught.
  Plan::Address locate(const View& view, const Layout& layout) const {
    if (checked_count(layout.shape) == 0) return {view.buffer, 0};
    int64_t lowest = slots_[view.offset], highest = lowest;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      const int64_t reach = saturating_multiply(layout.shape[axis] - 1, layout.strides[axis]);
      int64_t& end = reach < 0 ? lowest : highest;
      end = saturating_add(end, reach);
    }
    if (lowest < 0 || highest >= plan_.buffers[view.buffer].bytes / size_of(view.dtype)) {
      throw std::logic_error("a view of shape " + shape_text(layout.shape) + " leaves its buffer");
    }
    return {view.buffer, slots_[view.offset] * size_of(view.dtype)};
  }

  bool is_temporary(int buffer) const {
    return segment_.buffers[buffer].kind == Buffer::Kind::kTemporary;
  }

  void read(const std::vector<Slot>& slots, Dims& values) const {
    values.resize(slots.size());
    std::ranges::transform(slots, values.begin(), [&](Slot slot) { return slots_[slot]; });
  }

  const Segment& segment_;
  const Dims slots_;
  Signature signature_;  // of one call after another, which spares most allocations
  std::vector<int> uses_left_;
  std::vector<bool> sized_;
  ArenaLayout arena_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Segment& segment, Dims symbols, int threads) {
  return Planner(segment, std::move(symbols), threads).finish();
}

std::shared_ptr<const Plan> PlannedSegment::plan_for(const Dims& symbols, int threads) const {
  std::shared_ptr<const Plan> evicted;  // destroyed after the lock is let go
  std::unique_lock lock(shared_state_mutex());
  const auto found =
      std::ranges::find_if(plans_, [&](const auto& plan) { return plan->symbols == symbols; });
  if (found != plans_.end()) {
    std::rotate(plans_.begin(), found, found + 1);
    return plans_.front();
  }
  lock.unlock();
  auto plan = std::make_shared<const Plan>(make_plan(segment_, symbols, threads));
  lock.lock();
  if (plans_.size() == kMaxPlans) {
    evicted = std::move(plans_.back());
    plans_.pop_back();
  }
  plans_.insert(plans_.begin(), plan);
  return plan;
}

}  // namespace ferrule
