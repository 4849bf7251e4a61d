#include "runtime/executor.h"

#include <chrono>
#include <random>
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
void transform(Datum& datum, const Change& change) {
  if (auto* tensor = std::get_if<TensorPointer>(&datum)) {
    datum = change(std::move(*tensor));
    return;
  }
  const auto sequence = std::get<std::shared_ptr<Sequence>>(std::move(datum));
  Data items = sequence.use_count() == 1 ? std::move(sequence->items) : sequence->items;
  for (Datum& item : items) transform(item, change);
  datum = std::make_shared<Sequence>(Sequence{std::move(items)});
}

Dims shape_of(const Buffer& buffer, const Plan& plan) {
  Dims shape(buffer.shape.size());
  std::ranges::transform(buffer.shape, shape.begin(), [&](Slot slot) { return plan.slots[slot]; });
  return shape;
}

}  // namespace

// The state of one run.
class Executor::Run {
 public:
  Run(const Executor& executor, Host& host, RunOptions options, Randomness randomness,
      const Data& inputs)
      : executor_(executor),
        host_(host),
        options_(options),
        randomness_(randomness),
        context_(executor.borrow_context()),
        queue_(*context_.queue),
        registers_(executor.program_.registers),
        symbols_(executor.program_.symbols) {
    queue_.begin(inputs);
  }

  ~Run() {
    // Tensors go while the queue that their memory goes back to is still this run's.
    registers_.clear();
    tensors_.clear();
    const bool is_slack = context_.capacity > kModestArena && needed_ < context_.capacity / 4;
    context_.slack_runs = is_slack ? context_.slack_runs + 1 : 0;
    if (!is_finished_) abandon();
    queue_.end();
    const std::lock_guard lock(shared_state_mutex());
    executor_.spare_contexts_.push_back(std::move(context_));
  }

  Queue& queue() const { return queue_; }

  Data finish(Data results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const bool stays = i >= options_.first_on_device && i < options_.end_on_device;
      transform(results[i], [&](TensorPointer tensor) {
        return stays ? queue_.detached(std::move(tensor)) : queue_.fetched(std::move(tensor));
      });
    }
    queue_.wait();
    is_finished_ = true;
    return results;
  }

  Data run(const Block& block, Data arguments) {
    write(block.parameters, std::move(arguments));
    for (const Step& step : block.steps) {
      site_ = step.site;
      Data inputs = read(step.inputs);
      clear(step.expiring);
      const auto visitor = [&](const auto& action) { return perform(action, std::move(inputs)); };
      write(step.outputs, at_site(step.site, [&] { return std::visit(visitor, step.action); }));
      clear(step.expiring);
    }
    Data results = read(block.results);
    clear(block.expiring);
    return results;
  }

 private:
  // The work of a run that has failed may still be reading the caller's inputs.
  void abandon() noexcept {
    try {
      queue_.wait();
    } catch (const std::exception&) {
      // The caller is told of the first failure.
    }
  }

  Data perform(const std::shared_ptr<PlannedSegment>& planned, Data inputs) {
    const Segment& segment = planned->segment();
    key_.clear();
    for (int symbol : segment.symbols) key_.push_back(symbols_[symbol]);
    const std::shared_ptr<const Plan> plan = planned->plan_for(key_, executor_.threads_);
    reserve(saturating_add(plan->layout->bytes(),
                           saturating_multiply(plan->scratch_bytes, executor_.threads_)));
    Data results = bind_buffers(*planned, *plan, std::move(inputs));
    const auto launch = [&](CallRange calls) { launch_calls(*planned, *plan, calls); };
    const Work work{*planned, plan, context_.arena.get(), starts_, launch};
    options_.timings ? work.launch_all() : queue_.submit(work);
    tensors_.clear();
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
    for (Datum& datum : data) {
      transform(datum, [&](TensorPointer tensor) { return queue_.fetched(std::move(tensor)); });
    }
    queue_.wait();
    return data;
  }

  bool holds(const Datum& condition) {
    return *queue_.readable(std::get<TensorPointer>(condition))->data<uint8_t>() != 0;
  }

  void reserve(int64_t bytes) {
    needed_ = std::max(needed_, bytes);
    const bool fits = bytes <= context_.capacity;
    if (fits && context_.slack_runs < kMaxSlackRuns) return;
    // Room to grow spares slowly rising sizes a new arena each.
    const int64_t growth = std::min(context_.capacity / 2, kModestArena);
    const int64_t capacity = fits ? bytes : std::max(bytes, context_.capacity + growth);
    queue_.wait();
    context_.arena = {};
    context_.capacity = context_.slack_runs = 0;
    context_.arena = queue_.allocate_arena(capacity);
    context_.capacity = capacity;
    platform::set_accessible(context_.arena.get(), capacity, false);
  }

  // Finds where each buffer starts, and then the scratch. Returns the results that this makes.
  Data bind_buffers(const PlannedSegment& planned, const Plan& plan, Data inputs) {
    const std::vector<Buffer>& buffers = planned.segment().buffers;
    tensors_.resize(buffers.size());
    auto input = inputs.begin();
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (buffers[index].kind != Buffer::Kind::kArgument) continue;
      tensors_[index] = queue_.resident(std::get<TensorPointer>(std::move(*input++)));
    }
    for (const auto [buffer, argument] : planned.take_overs()) {
      if (!tensors_[argument] || !is_exclusive(tensors_[argument])) continue;
      if (plan.buffer_bytes[buffer] != plan.buffer_bytes[argument]) continue;
      tensors_[buffer] = tensors_[argument];
      tensors_[buffer]->dtype = buffers[buffer].dtype;
      tensors_[buffer]->shape = shape_of(buffers[buffer], plan);
    }
    Data results;
    starts_.clear();
    for (size_t index = 0; index < buffers.size(); ++index) {
      const Buffer& buffer = buffers[index];
      TensorPointer& tensor = tensors_[index];
      if (buffer.kind == Buffer::Kind::kResult) {
        if (!tensor) tensor = queue_.make_tensor(buffer.dtype, shape_of(buffer, plan));
        results.push_back(tensor);
      }
      const Tensor* held = (tensor ? tensor : buffer.constant).get();
      if (held && held->bytes() != plan.buffer_bytes[index]) {
        throw std::logic_error("a tensor of shape " + shape_text(held->shape) + " was planned as " +
                               shape_text(shape_of(buffer, plan)));
      }
      starts_.push_back(held ? held->memory.get() : start_of_block(plan, static_cast<int>(index)));
    }
    starts_.push_back(context_.arena.get() + plan.layout->bytes());
    return results;
  }

  std::byte* start_of_block(const Plan& plan, int block) const {
    return context_.arena.get() + plan.layout->offset(block);
  }

  void launch_calls(const PlannedSegment& planned, const Plan& plan, CallRange range) {
    const std::vector<Call>& calls = planned.segment().calls;
    const std::span<const int> buffers = planned.operand_buffers();
    operands_.resize(buffers.size());
    const size_t first = planned.first_operand(range.begin), end = planned.first_operand(range.end);
    for (size_t i = first; i < end; ++i) {
      operands_[i] = starts_[buffers[i]] + plan.operand_offsets[i];
    }
    std::span<std::byte* const> rest = std::span(operands_).subspan(first);
    for (size_t index = range.begin, coming = index; index < range.end; ++index) {
      if (coming == index) coming = announce_next_stream(plan, index + 1, range.end);
      const Call& call = calls[index];
      const std::span data = rest.first(call.operands.size());
      rest = rest.subspan(data.size());
      const Launch* launch = plan.launches[index].get();
      if (launch == nullptr || (call.takes_over && data[0] == data[1])) continue;
      const Frame frame{data,
                        starts_.back(),
                        plan.scratch_bytes,
                        start_of_block(plan, plan.workspace_block(index)),
                        executor_.threads_,
                        randomness_,
                        queue_,
                        call.site};
      const auto run = [&] { at_site(call.site, [&] { launch->run(frame); }); };
      if (platform::kHasRedzones) set_accessible(plan, index, call, true);
      options_.timings ? options_.timings->push_back({call.site, queue_.timed(run), plan.symbols})
                       : run();
      if (platform::kHasRedzones) set_accessible(plan, index, call, false);
    }
  }

  // Returns the index of the launch that has it.
  static size_t announce_next_stream(const Plan& plan, size_t index, size_t end) {
    while (index < end && (!plan.launches[index] || plan.launches[index]->stream.empty())) ++index;
    fetch_while_idle(index < end ? plan.launches[index]->stream : std::span<const std::byte>());
    return index;
  }

  // Opens or closes the parts of the arena that a call may touch.
  void set_accessible(const Plan& plan, size_t index, const Call& call, bool open) const {
    const auto set_block = [&](int block) {
      platform::set_accessible(start_of_block(plan, block), plan.block_bytes[block], open);
    };
    for (const View& view : call.operands) set_block(view.buffer);
    set_block(plan.workspace_block(index));
    for (int thread = 0; thread < executor_.threads_; ++thread) {
      platform::set_accessible(starts_.back() + thread * plan.scratch_bytes,
                               plan.launches[index]->scratch_bytes, open);
    }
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
  Randomness randomness_;
  Context context_;
  Queue& queue_;
  Data registers_;
  Dims symbols_;
  int64_t needed_ = 0;            // the most of the arena that a segment has used
  int site_ = RunError::kNoSite;  // of the latest step to start
  bool is_finished_ = false;
  Clock::time_point next_poll_ = Clock::now() + kPollInterval;

  // Reused from one segment or launch to the next.
  Dims key_;
  std::vector<TensorPointer> tensors_;  // by buffer, for those that are not in the arena
  std::vector<std::byte*> starts_, operands_;
};

Executor::Executor(Program program, int threads, QueueMaker make_queue)
    : program_(std::move(program)),
      threads_(std::clamp(threads, 1, kMaxThreads)),
      make_queue_(std::move(make_queue)) {}

Executor::Context Executor::borrow_context() const {
  if (const std::lock_guard lock(shared_state_mutex()); !spare_contexts_.empty()) {
    Context context = std::move(spare_contexts_.back());
    spare_contexts_.pop_back();
    return context;
  }
  return {make_queue_(), {}, 0};
}

Randomness Executor::next_randomness() const {
  if (!program_.draws) return {0, 0};
  std::random_device source;
  const uint64_t high = source();
  return {runs_++, high << 32 | source()};
}

Data Executor::run(Data inputs, Host& host, RunOptions options) const {
  const platform::DefaultFloatMode mode;
  Run run(*this, host, options, next_randomness(), inputs);
  return run.finish(run.run(*program_.body, std::move(inputs)));
}

void Executor::with_queue(FunctionRef<void(Queue&)> use) const {
  Host none;
  Run run(*this, none, {}, {0, 0}, {});
  use(run.queue());
  run.finish({});
}

}  // namespace ferrule
