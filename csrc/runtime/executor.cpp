#include "runtime/executor.h"

#include <chrono>
#include <string>

#include "platform/float_mode.h"
#include "platform/redzones.h"
#include "runtime/fork.h"
#include "runtime/sequence.h"

namespace ferrule {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = std::chrono::milliseconds(50);

// An arena up to this size is kept for good. A larger one is given back after
// so many runs that need under a quarter of it, or one outsized input would hold memory for ever.
constexpr int64_t kModestArena = int64_t{64} << 20;
constexpr int kMaxSlackRuns = 16;

// Replaces each tensor, in sequences too, by `change(tensor)`.
template <class Change>
Data transformed(Data data, const Change& change) {
  for (Datum& datum : data) {
    if (auto* tensor = std::get_if<TensorPointer>(&datum)) {
      datum = change(std::move(*tensor));
    } else {
      const auto sequence = std::get<std::shared_ptr<Sequence>>(std::move(datum));
      Data items = sequence.use_count() == 1 ? std::move(sequence->items) : sequence->items;
      datum = std::make_shared<Sequence>(Sequence{transformed(std::move(items), change)});
    }
  }
  return data;
}

}  // namespace

// The state of one run.
class Executor::Run {
 public:
  Run(const Executor& executor, Host& host, RunOptions options, const Data& inputs)
      : executor_(executor),
        host_(host),
        options_(options),
        workspace_(executor.borrow_workspace()),
        queue_(*workspace_.queue),
        registers_(executor.registers_),
        symbols_(executor.symbols_) {
    queue_.begin(inputs);
  }

  ~Run() {
    registers_.clear();  // while the queue that their memory goes back to is still this run's
    const bool is_slack = workspace_.capacity > kModestArena && needed_ < workspace_.capacity / 4;
    workspace_.slack_runs = is_slack ? workspace_.slack_runs + 1 : 0;
    queue_.end();
    const std::lock_guard lock(shared_state_mutex());
    executor_.spare_workspaces_.push_back(std::move(workspace_));
  }

  Data finish(Data results) {
    if (!options_.results_on_device) {
      results = readable(std::move(results));
    } else {
      results = transformed(std::move(results), [&](TensorPointer tensor) {
        return queue_.detached(std::move(tensor));
      });
    }
    queue_.wait();
    return results;
  }

  Data run(const Block& block, Data arguments) {
    write(block.parameters, std::move(arguments));
    for (const Step& step : block.steps) {
      site_ = step.site;
      Data inputs = read(step.inputs);
      // Letting go first leaves the step as its inputs' one holder, but a region may yet read them.
      const bool has_regions =
          std::holds_alternative<Branch>(step.action) || std::holds_alternative<Loop>(step.action);
      if (!has_regions) clear(step.expiring);
      const auto visitor = [&](const auto& action) { return perform(action, std::move(inputs)); };
      write(step.outputs, at_site(step.site, [&] { return std::visit(visitor, step.action); }));
      clear(step.expiring);
    }
    Data results = read(block.results);
    clear(block.expiring);
    return results;
  }

 private:
  Data perform(const std::shared_ptr<PlannedSegment>& planned, Data inputs) {
    const Segment& segment = planned->segment();
    key_.clear();
    for (int symbol : segment.symbols) key_.push_back(symbols_[symbol]);
    const std::shared_ptr<const Plan> plan = planned->plan_for(key_, executor_.threads_);
    reserve(saturating_add(plan->arena_bytes,
                           saturating_multiply(plan->scratch_bytes, executor_.threads_)));
    for (Datum& input : inputs) input = queue_.resident(std::get<TensorPointer>(std::move(input)));
    Data results = bind_buffers(segment, *plan, inputs);
    const auto launch_all = [&] {
      for (const Plan::Step& step : plan->steps) {
        if (platform::kHasRedzones) set_fences(segment, *plan, step, true);
        launch(step, *plan);
        if (platform::kHasRedzones) set_fences(segment, *plan, step, false);
      }
    };
    options_.timings ? launch_all() : queue_.submit(plan, starts_, launch_all);
    return results;
  }

  Data perform(const BindShape& action, Data inputs) {
    checked_count(as_tensor(inputs[0]).shape);  // an empty array can have any other sizes
    for (const auto& [symbol, axis] : action.bindings)
      symbols_[symbol] = as_tensor(inputs[0]).shape.at(axis);
    return {};
  }

  Data perform(const BindElements& action, Data inputs) {
    inputs = readable(std::move(inputs));
    const int64_t* number = as_tensor(inputs[0]).data<int64_t>();
    for (int symbol : action.symbols) {
      if (!action.is_signed && (*number < 0 || *number > kMaxSize)) {
        throw RunError(std::to_string(*number) + " cannot be a size");
      }
      symbols_[symbol] = *number++;
    }
    return {};
  }

  Data perform(const Branch& action, Data inputs) {
    return run(holds(inputs[0]) ? *action.if_true : *action.if_false, {});
  }

  Data perform(const Loop& action, Data state) {
    for (;;) {
      const bool again = holds(state[0]);
      state.erase(state.begin());
      if (!again) return state;
      state = run(*action.body, std::move(state));
      if (Clock::now() < next_poll_) continue;
      host_.poll();
      next_poll_ = Clock::now() + kPollInterval;
    }
  }

  Data perform(const SequenceAction& action, Data inputs) {
    return {apply(action, std::move(inputs), queue_)};
  }

  Data perform(const HostCall& action, Data inputs) {
    Data results;
    const auto call = [&] { results = host_.call(action.index, readable(std::move(inputs))); };
    options_.timings ? options_.timings->push_back({site_, queue_.timed(call), {}}) : call();
    return results;
  }

  Data readable(Data data) {
    return transformed(std::move(data),
                       [&](TensorPointer tensor) { return queue_.readable(std::move(tensor)); });
  }

  bool holds(const Datum& condition) {
    return *queue_.readable(std::get<TensorPointer>(condition))->data<uint8_t>() != 0;
  }

  void reserve(int64_t bytes) {
    needed_ = std::max(needed_, bytes);
    const bool fits = bytes <= workspace_.capacity;
    if (fits && workspace_.slack_runs < kMaxSlackRuns) return;
    // Room to grow spares slowly rising sizes a new arena each.
    const int64_t growth = std::min(workspace_.capacity / 2, kModestArena);
    const int64_t capacity = fits ? bytes : std::max(bytes, workspace_.capacity + growth);
    queue_.wait();
    workspace_.arena = {};
    workspace_.capacity = workspace_.slack_runs = 0;
    workspace_.arena = queue_.allocate_arena(capacity);
    workspace_.capacity = capacity;
    platform::set_accessible(workspace_.arena.get(), capacity, false);
  }

  // Opens or closes the parts of the arena that a launch may touch.
  void set_fences(const Segment& segment, const Plan& plan, const Plan::Step& step, bool open) {
    for (const auto& [buffer, offset] : step.operands) {
      if (segment.buffers[buffer].kind == Buffer::Kind::kTemporary)
        platform::set_accessible(starts_[buffer], plan.buffers[buffer].bytes, open);
    }
    platform::set_accessible(workspace_.arena.get() + step.workspace_offset,
                             step.launch.workspace_bytes, open);
    for (int thread = 0; thread < executor_.threads_; ++thread)
      platform::set_accessible(starts_.back() + thread * plan.scratch_bytes,
                               step.launch.scratch_bytes, open);
  }

  // Finds where each buffer starts, and then the scratch. Returns the results that this makes.
  Data bind_buffers(const Segment& segment, const Plan& plan, const Data& inputs) {
    Data results;
    auto input = inputs.begin();
    starts_.clear();
    for (size_t index = 0; index < segment.buffers.size(); ++index) {
      const Buffer& buffer = segment.buffers[index];
      const Plan::Placement& placement = plan.buffers[index];
      if (buffer.kind == Buffer::Kind::kTemporary) {
        starts_.push_back(workspace_.arena.get() + placement.offset);
        continue;
      }
      if (buffer.kind == Buffer::Kind::kResult)
        results.push_back(queue_.make_tensor(buffer.dtype, placement.shape));
      const Tensor& tensor =
          buffer.kind == Buffer::Kind::kConstant
              ? *buffer.constant
              : as_tensor(buffer.kind == Buffer::Kind::kResult ? results.back() : *input++);
      if (tensor.bytes() != placement.bytes) {
        throw std::logic_error("a tensor of shape " + shape_text(tensor.shape) +
                               " was planned as " + shape_text(placement.shape));
      }
      starts_.push_back(tensor.memory.get());
    }
    starts_.push_back(workspace_.arena.get() + plan.arena_bytes);
    return results;
  }

  void launch(const Plan::Step& step, const Plan& plan) {
    operands_.clear();
    for (const auto& [buffer, offset] : step.operands)
      operands_.push_back(starts_[buffer] + offset);
    const Frame frame{operands_,
                      starts_.back(),
                      plan.scratch_bytes,
                      workspace_.arena.get() + step.workspace_offset,
                      executor_.threads_,
                      options_.randomness,
                      queue_,
                      step.site};
    const auto call = [&] { at_site(step.site, [&] { step.launch.run(frame); }); };
    options_.timings ? options_.timings->push_back({step.site, queue_.timed(call), plan.symbols})
                     : call();
  }

  Data read(const std::vector<int>& registers) const {
    Data data;
    data.reserve(registers.size());
    for (int index : registers) data.push_back(registers_[index]);
    return data;
  }

  void write(const std::vector<int>& registers, Data data) {
    if (registers.size() != data.size())
      throw std::logic_error("a step gave the wrong number of values");
    for (size_t i = 0; i < data.size(); ++i) registers_[registers[i]] = std::move(data[i]);
  }

  void clear(const std::vector<int>& registers) {
    for (int index : registers) registers_[index] = {};
  }

  const Executor& executor_;
  Host& host_;
  RunOptions options_;
  Workspace workspace_;
  Queue& queue_;
  Data registers_;
  Dims symbols_;
  int64_t needed_ = 0;            // the most of the arena that a segment has used
  int site_ = RunError::kNoSite;  // of the latest step to start
  Clock::time_point next_poll_ = Clock::now() + kPollInterval;

  // Reused from one segment or launch to the next.
  Dims key_;
  std::vector<std::byte*> starts_, operands_;
};

Executor::Executor(std::shared_ptr<const Block> body, int registers, int symbols, int threads,
                   QueueMaker make_queue)
    : body_(std::move(body)),
      registers_(registers),
      symbols_(symbols),
      threads_(std::clamp(threads, 1, kMaxThreads)),
      make_queue_(std::move(make_queue)) {}

Executor::Workspace Executor::borrow_workspace() const {
  if (const std::lock_guard lock(shared_state_mutex()); !spare_workspaces_.empty()) {
    Workspace workspace = std::move(spare_workspaces_.back());
    spare_workspaces_.pop_back();
    return workspace;
  }
  return {make_queue_(), {}, 0};
}

Data Executor::run(Data inputs, Host& host, RunOptions options) const {
  const platform::DefaultFloatMode mode;
  Run run(*this, host, options, inputs);
  return run.finish(run.run(*body_, std::move(inputs)));
}

}  // namespace ferrule
