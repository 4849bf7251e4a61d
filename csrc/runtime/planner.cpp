#include "runtime/planner.h"

#include <algorithm>

#include "platform/redzones.h"
#include "runtime/fork.h"

namespace ferrule {
namespace {

void add_varying(const Segment& segment, std::span<const Slot> slots, std::vector<Slot>& found) {
  for (Slot slot : slots) {
    const bool varies = segment.code[slot].op != SizeOp::kConstant;
    if (varies && std::ranges::find(found, slot) == found.end()) found.push_back(slot);
  }
}

// A temporary lives from the first call that names it to the last, and a workspace for its call.
std::vector<LifetimeEvent> lifetimes_in(const Segment& segment) {
  const size_t buffers = segment.buffers.size();
  std::vector<int> uses(buffers), uses_so_far(buffers);
  for (const Call& call : segment.calls) {
    for (const View& view : call.operands) ++uses[view.buffer];
  }
  std::vector<LifetimeEvent> events;
  int workspace = static_cast<int>(buffers);
  for (const Call& call : segment.calls) {
    std::vector<int> ending = {workspace};
    for (const View& view : call.operands) {
      if (segment.buffers[view.buffer].kind != Buffer::Kind::kTemporary) continue;
      const int use = ++uses_so_far[view.buffer];
      if (use == 1) events.push_back({view.buffer, true});
      if (use == uses[view.buffer]) ending.push_back(view.buffer);
    }
    events.push_back({workspace++, true});
    for (int block : ending) events.push_back({block, false});
  }
  return events;
}

}  // namespace

// Makes one plan, by changing what it must in a copy of `previous`, if there is one.
class PlannedSegment::Planner {
 public:
  Planner(const PlannedSegment& planned, const Plan* previous, Dims symbols, int threads)
      : planned_(planned),
        segment_(planned.segment_),
        previous_(previous),
        plan_(previous ? *previous : blank_plan(planned)),
        sized_(segment_.buffers.size()),
        signature_{{}, {}, threads} {
    plan_.slots = evaluate(segment_.code, symbols);
    plan_.symbols = std::move(symbols);
  }

  Plan finish(PlanningCounts& counts) && {
    make_checks();
    size_t first_operand = 0;
    plan_.scratch_bytes = 0;
    for (size_t index = 0; index < segment_.calls.size(); ++index) {
      const Call& call = segment_.calls[index];
      const Dependencies& dependencies = planned_.dependencies_[index];
      const bool has_new_signature = any_changed(dependencies.signature);
      at_site(call.site, [&] {
        if (has_new_signature || any_changed(dependencies.placement)) place(call, first_operand);
        if (has_new_signature) counts.launches += plan_launch(index);
      });
      if (const auto& launch = plan_.launches[index]) reserve_scratch(launch->scratch_bytes);
      first_operand += call.operands.size();
    }
    counts.layouts += lay_out_arena();
    ++counts.plans;
    return std::move(plan_);
  }

 private:
  static Plan blank_plan(const PlannedSegment& planned) {
    const size_t buffers = planned.segment_.buffers.size(), calls = planned.segment_.calls.size();
    Plan plan;
    plan.launches.resize(calls);
    plan.operand_offsets.resize(planned.operand_buffers_.size());
    plan.buffer_bytes.resize(buffers);
    plan.block_bytes.resize(buffers + calls);
    return plan;
  }

  bool any_changed(std::span<const Slot> slots) const {
    return previous_ == nullptr || std::ranges::any_of(slots, [&](Slot slot) {
             return plan_.slots[slot] != previous_->slots[slot];
           });
  }

  void make_checks() const {
    for (const Check& check : segment_.checks) {
      if (plan_.slots[check.condition] != 0) continue;
      Dims shown;
      read(check.shown, shown);
      throw RunError(check.site, std::move(shown));
    }
  }

  // Sizes a call's buffers and finds its operands in them. This leaves its layouts in `signature_`.
  void place(const Call& call, size_t first_operand) {
    signature_.operands.resize(call.operands.size());
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const View& view = call.operands[i];
      if (!sized_[view.buffer]) size_buffer(view.buffer);
      read_layout(view, signature_.operands[i]);
      plan_.operand_offsets[first_operand + i] = checked_offset(view, signature_.operands[i]);
    }
  }

  void size_buffer(int index) {
    const Buffer& buffer = segment_.buffers[index];
    read(buffer.shape, shape_);
    const int64_t bytes = checked_count(shape_) * size_of(buffer.dtype);
    plan_.buffer_bytes[index] = bytes;
    if (buffer.kind == Buffer::Kind::kTemporary) plan_.block_bytes[index] = bytes;
    sized_[index] = true;
  }

  // A stride that leads to no element may be anything, as in a slice with an enormous step.
  // Kernels get a modest one in its place, so that their arithmetic cannot overflow.
  void read_layout(const View& view, Layout& layout) const {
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
  int64_t checked_offset(const View& view, const Layout& layout) const {
    if (checked_count(layout.shape) == 0) return 0;
    const int64_t offset = plan_.slots[view.offset];
    int64_t lowest = offset, highest = offset;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      const int64_t reach = saturating_multiply(layout.shape[axis] - 1, layout.strides[axis]);
      int64_t& end = reach < 0 ? lowest : highest;
      end = saturating_add(end, reach);
    }
    if (lowest < 0 || highest >= plan_.buffer_bytes[view.buffer] / size_of(view.dtype)) {
      throw std::logic_error("a view of shape " + shape_text(layout.shape) + " leaves its buffer");
    }
    return offset * size_of(view.dtype);
  }

  // For the call that was placed last. Returns whether it has anything to write.
  bool plan_launch(size_t index) {
    const Call& call = segment_.calls[index];
    read(call.parameters, signature_.parameters);
    const auto results = std::span(signature_.operands).first(call.results);
    const bool writes =
        std::ranges::any_of(results, [](const Layout& result) { return result.count() > 0; });
    auto launch =
        writes ? std::make_shared<const Launch>(planned_.kernels_[index](signature_)) : nullptr;
    plan_.block_bytes[plan_.workspace_block(index)] = writes ? launch->workspace_bytes : 0;
    plan_.launches[index] = std::move(launch);
    return writes;
  }

  void reserve_scratch(int64_t bytes) {
    plan_.scratch_bytes =
        std::max(plan_.scratch_bytes, round_up(bytes + platform::kRedzoneBytes, kAlignment));
  }

  // Returns whether it took a new layout.
  bool lay_out_arena() {
    const Dims& sizes = plan_.block_bytes;
    if (previous_ && previous_->layout->suits(sizes)) return false;
    plan_.layout = std::make_shared<const ArenaLayout>(
        planned_.lifetimes_,
        previous_ ? previous_->layout->next_capacities(previous_->block_bytes, sizes) : sizes);
    return true;
  }

  void read(std::span<const Slot> slots, Dims& values) const {
    values.resize(slots.size());
    std::ranges::transform(slots, values.begin(), [&](Slot slot) { return plan_.slots[slot]; });
  }

  const PlannedSegment& planned_;
  const Segment& segment_;
  const Plan* previous_;
  Plan plan_;
  std::vector<bool> sized_;  // by buffer, in this plan

  // Of one call or buffer after another, which spares most allocations.
  Signature signature_;
  Dims shape_;
};

PlannedSegment::PlannedSegment(Segment segment, const KernelLoader& load)
    : segment_(std::move(segment)), lifetimes_(lifetimes_in(segment_)) {
  for (const Call& call : segment_.calls) {
    kernels_.push_back(load(call.kernel, *call.attributes));
    if (call.takes_over)
      take_overs_.push_back({call.operands.at(0).buffer, call.operands.at(1).buffer});
    Dependencies& dependencies = dependencies_.emplace_back();
    add_varying(segment_, call.parameters, dependencies.signature);
    for (const View& view : call.operands) {
      operand_buffers_.push_back(view.buffer);
      add_varying(segment_, view.shape, dependencies.signature);
      add_varying(segment_, view.strides, dependencies.signature);
      add_varying(segment_, {&view.offset, 1}, dependencies.placement);
      add_varying(segment_, segment_.buffers[view.buffer].shape, dependencies.placement);
    }
    first_operands_.push_back(operand_buffers_.size());
  }
}

bool PlannedSegment::stays_put(size_t call) const {
  return std::ranges::all_of(segment_.calls[call].operands, [&](const View& view) {
    const Buffer::Kind kind = segment_.buffers[view.buffer].kind;
    if (kind != Buffer::Kind::kTemporary) return kind == Buffer::Kind::kConstant;
    return std::ranges::find(take_overs_, view.buffer, &TakeOver::buffer) == take_overs_.end();
  });
}

std::shared_ptr<const Plan> PlannedSegment::plan_for(const Dims& symbols, int threads) const {
  std::shared_ptr<const Plan> previous, evicted;  // destroyed after the lock is let go
  std::unique_lock lock(shared_state_mutex());
  const auto found =
      std::ranges::find_if(plans_, [&](const auto& plan) { return plan->symbols == symbols; });
  if (found != plans_.end()) {
    std::rotate(plans_.begin(), found, found + 1);
    return plans_.front();
  }
  if (!plans_.empty()) previous = plans_.front();
  lock.unlock();
  PlanningCounts added;
  auto plan =
      std::make_shared<const Plan>(Planner(*this, previous.get(), symbols, threads).finish(added));
  lock.lock();
  counts_.plans += added.plans;
  counts_.layouts += added.layouts;
  counts_.launches += added.launches;
  if (plans_.size() == kMaxPlans) {
    evicted = std::move(plans_.back());
    plans_.pop_back();
  }
  plans_.insert(plans_.begin(), plan);
  return plan;
}

int64_t PlannedSegment::arena_bytes(Dims symbols) const {
  PlanningCounts unused;
  return Planner(*this, nullptr, std::move(symbols), 1).finish(unused).layout->bytes();
}

std::shared_ptr<const Plan> PlannedSegment::latest_plan() const {
  const std::lock_guard lock(shared_state_mutex());
  return plans_.empty() ? nullptr : plans_.front();
}

PlanningCounts PlannedSegment::counts() const {
  const std::lock_guard lock(shared_state_mutex());
  return counts_;
}

}  // namespace ferrule
