// A program as its callers use it, be they in Python or in C: it checks their inputs, and takes the
// steps of their sessions.
#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.h"
#include "runtime/first_sizes.h"
#include "runtime/state.h"

namespace ferrule {

// The program takes the inputs, each group's arguments and then perhaps a marker of positions. It
// gives the outputs, each group's results and then their markers.
struct Interface {
  std::vector<Port> inputs, outputs;
  std::vector<State> states;
  std::vector<StateGroup> groups;
  FirstSizes first_sizes;       // which numbers the ports' symbols
  std::vector<int> room_sites;  // checks that show a group, and a length that it has no room for
  bool takes_positions;         // as a language model does
};

// A session's state between two steps. Its values never change, but it shares memory with the one
// that a step makes from it, so a session keeps only one of them. One thread uses it at a time.
struct Held {
  std::vector<HeldGroup> groups;
  bool has_stepped = false;  // so that what is not part of its values may have been written to
};

using HeldPointer = std::shared_ptr<Held>;

struct CallOptions {
  static constexpr int64_t kAllPositions = std::numeric_limits<int32_t>::max();

  std::vector<Timing>* timings = nullptr;
  bool outputs_stay = false;          // on a device. State always does.
  int64_t positions = kAllPositions;  // how many of the last ones a language model is to score
};

struct Outcome {
  Data outputs;
  HeldPointer before, after;  // null if the model has no state
};

// Any number of threads may use it at once. It must outlive the states that it makes.
class Model {
 public:
  Model(std::shared_ptr<const Executor> executor, Interface ports)
      : executor_(std::move(executor)), interface_(std::move(ports)) {}
  Model(const Model&) = delete;

  const Program& program() const { return executor_->program(); }
  const Interface& interface() const { return interface_; }

  // Runs the program on inputs that have their ports' element types. `held` is null in a session's
  // first step. The session goes on from `after`, or from `held` again if anything fails.
  Outcome run(const HeldPointer& held, Data inputs, Host& host, const CallOptions& options) const;

  // A state that goes on from here on its own.
  HeldPointer fork(const Held& held) const;

  // Without the last `count` rows of every value, all of which must be appended to.
  HeldPointer shortened(const Held& held, int64_t count) const;

  // On the host, for each of these states.
  Data values(const Held& held, std::span<const int> states) const;

 private:
  class Call;

  std::shared_ptr<const Executor> executor_;
  Interface interface_;
};

}  // namespace ferrule
