#include "runtime/model.h"

#include <algorithm>
#include <cstring>

namespace ferrule {
namespace {

Sizes sizes_in(const Interface& interface, const Held& held) {
  Sizes sizes(interface.first_sizes.symbols());
  for (size_t i = 0; i < held.groups.size(); ++i)
    sizes.set(interface.states[interface.groups[i].states[0]].port, held.groups[i].shape());
  return sizes;
}

Sizes sizes_of_first_values(const Interface& interface) {
  Sizes sizes(interface.first_sizes.symbols());
  for (const State& state : interface.states) {
    if (state.first) sizes.set(state.port, state.first->shape);
  }
  return sizes;
}

TensorPointer first_value(const State& state, const Dims& sizes) {
  Dims shape;
  for (const Dimension& axis : state.port.shapes[0])
    shape.push_back(axis.size == Dimension::kNone ? sizes[axis.symbol] : axis.size);
  if (!state.first) {
    TensorPointer zeros = make_host_tensor(state.port.dtype, shape);
    std::memset(zeros->memory.get(), 0, zeros->bytes());
    return zeros;
  }
  if (state.first->shape == shape) return state.first;
  throw RunError("state " + state.port.label + " starts with shape " +
                 shape_text(state.first->shape) + ", but other state makes it " +
                 shape_text(shape));
}

}  // namespace

// One step of a session, which may take several runs of the program.
class Model::Call {
 public:
  Call(const Model& model, Data inputs, Host& host, const CallOptions& options)
      : executor_(*model.executor_),
        interface_(model.interface_),
        inputs_(std::move(inputs)),
        host_(host),
        options_(options) {}

  Outcome step(HeldPointer held) const {
    for (;;) {
      if (held->has_stepped) held = recovered(*held);
      held->has_stepped = true;
      try {
        return run(held);
      } catch (const RunError& error) {
        if (std::ranges::count(interface_.room_sites, error.site) == 0) throw;
        held = with_room(*held, error.values.at(0), error.values.at(1));
      }
    }
  }

  // If a guessed size fails or does not stay, it is of an axis that grows from empty.
  Outcome first_step(const Dims& known) const {
    const FirstSizes& first = interface_.first_sizes;
    const Dims sizes = first.choose(known);
    Symbols guesses;
    for (size_t symbol = first.known; symbol < sizes.size(); ++symbol) {
      if (rule_of(symbol).kind == SizeRule::Kind::kGuessed) guesses.push_back(symbol);
    }
    Attempt guessed;
    try {
      guessed = attempt(sizes, guesses, {});
    } catch (RunError& error) {
      if (guesses.empty()) throw;
      try {
        Attempt empty = attempt(sizes, guesses, guesses);
        if (empty.changed == guesses) return std::move(empty.outcome);
      } catch (const RunError&) {
        // The caller is told of the first failure.
      }
      error.note = note_on(guesses, sizes);
      throw;
    }
    return guessed.changed.empty() ? std::move(guessed.outcome)
                                   : attempt(sizes, guesses, guessed.changed).outcome;
  }

 private:
  using Symbols = std::vector<size_t>;

  struct Attempt {
    Outcome outcome;
    Symbols changed;  // of the guesses
  };

  Attempt attempt(Dims sizes, const Symbols& guesses, const Symbols& empty) const {
    for (const size_t symbol : empty) sizes[symbol] = 0;
    Attempt result = {step(first_state(sizes)), {}};
    const Sizes after = sizes_in(interface_, *result.outcome.after);
    for (const size_t symbol : guesses) {
      if (after.values()[symbol] != sizes[symbol]) result.changed.push_back(symbol);
    }
    return result;
  }

  const SizeRule& rule_of(size_t symbol) const {
    return interface_.first_sizes.rules[symbol - interface_.first_sizes.known];
  }

  std::string note_on(const Symbols& guesses, const Dims& sizes) const {
    std::string list;
    for (const size_t symbol : guesses) {
      list.append(list.empty() ? "" : ", ").append(rule_of(symbol).name);
      list.append(" = ").append(std::to_string(sizes[symbol]));
    }
    return "\nThe state was guessed to start with " + list +
           ". If that is wrong, compile with `shapes` that give it sizes, or the inputs' names.";
  }

  HeldPointer first_state(const Dims& sizes) const {
    const auto held = std::make_shared<Held>();
    executor_.with_queue([&](Queue& queue) {
      for (const StateGroup& group : interface_.groups) {
        std::vector<TensorPointer> values;
        for (const int state : group.states)
          values.push_back(first_value(interface_.states[state], sizes));
        held->groups.emplace_back(group, std::move(values), queue);
      }
    });
    return held;
  }

  // A step has written to the older copy of each state that is scattered into.
  HeldPointer recovered(const Held& held) const {
    const auto ready = std::make_shared<Held>(Held{held.groups});
    executor_.with_queue([&](Queue& queue) {
      for (size_t i = 0; i < held.groups.size(); ++i) {
        if (interface_.groups[i].update == StateGroup::Update::kScatter)
          ready->groups[i] = held.groups[i].copy(queue);
      }
    });
    return ready;
  }

  // For one group to reach a length. Those that are as long grow alike, as layers' do.
  HeldPointer with_room(const Held& held, size_t group, int64_t length) const {
    const auto grown = std::make_shared<Held>(held);
    executor_.with_queue([&](Queue& queue) {
      for (size_t i = 0; i < held.groups.size(); ++i) {
        if (interface_.groups[i].update == StateGroup::Update::kAppend &&
            held.groups[i].length() == held.groups.at(group).length())
          grown->groups[i].make_room(length, queue);
      }
    });
    return grown;
  }

  Outcome run(const HeldPointer& held) const {
    Data arguments = inputs_;
    for (const HeldGroup& group : held->groups)
      arguments.insert(arguments.end(), group.arguments().begin(), group.arguments().end());
    if (interface_.takes_positions)
      arguments.push_back(make_host_tensor(DType::kBool, {options_.positions, 0}));

    const size_t outputs = interface_.outputs.size();
    size_t first_marker = outputs;
    for (const StateGroup& group : interface_.groups) first_marker += group.results();
    if (options_.timings) options_.timings->clear();
    Data results =
        executor_.run(std::move(arguments), host_,
                      {options_.timings, options_.outputs_stay ? 0 : outputs, first_marker});

    const auto after = std::make_shared<Held>(Held{held->groups});
    std::span<Datum> next = std::span(results).subspan(outputs);
    std::span<Datum> markers = std::span(results).subspan(first_marker);
    for (HeldGroup& group : after->groups) group.advance(next, markers);
    results.resize(outputs);
    return {std::move(results), held, after};
  }

  const Executor& executor_;
  const Interface& interface_;
  const Data inputs_;
  Host& host_;
  const CallOptions& options_;
};

Outcome Model::run(const HeldPointer& held, Data inputs, Host& host,
                   const CallOptions& options) const {
  Sizes sizes = held ? sizes_in(interface_, *held) : sizes_of_first_values(interface_);
  sizes.match(interface_.inputs, inputs);
  if (interface_.states.empty()) {
    const size_t staying = options.outputs_stay ? interface_.outputs.size() : 0;
    return {executor_->run(std::move(inputs), host, {options.timings, 0, staying}), {}, {}};
  }
  const Call call(*this, std::move(inputs), host, options);
  return held ? call.step(held) : call.first_step(sizes.values());
}

HeldPointer Model::fork(const Held& held) const {
  const auto twin = std::make_shared<Held>();
  executor_->with_queue([&](Queue& queue) {
    for (const HeldGroup& group : held.groups) twin->groups.push_back(group.copy(queue));
  });
  return twin;
}

HeldPointer Model::shortened(const Held& held, int64_t count) const {
  const auto shorter = std::make_shared<Held>(held);
  for (size_t i = 0; i < held.groups.size(); ++i) {
    if (interface_.groups[i].update != StateGroup::Update::kAppend)
      throw std::logic_error("only state that is appended to can be shortened");
    shorter->groups[i].shorten(count);
  }
  return shorter;
}

Data Model::values(const Held& held, std::span<const int> states) const {
  Data found(states.size());
  executor_->with_queue([&](Queue& queue) {
    for (size_t i = 0; i < held.groups.size(); ++i) {
      const std::vector<int>& members = interface_.groups[i].states;
      for (size_t member = 0; member < members.size(); ++member) {
        if (const auto at = std::ranges::find(states, members[member]); at != states.end())
          found[at - states.begin()] = queue.readable(held.groups[i].value(member, queue));
      }
    }
  });
  return found;
}

}  // namespace ferrule
