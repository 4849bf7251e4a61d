// A session's state, held as the arguments that the compiler's `targets/state.py` has a program
// take. That file explains the three kinds of update, and why a step that fails changes no value.
#pragma once

#include <vector>

#include "runtime/ports.h"
#include "runtime/queue.h"

namespace ferrule {

struct State {
  Port port;            // of one rank, and with a symbol for each free size
  TensorPointer first;  // null if it starts as zeros
};

// States of one type that are updated together. Only those that are appended to form larger groups.
struct StateGroup {
  // With the program's arguments for the group; and its results, of which markers come last.
  enum class Update : uint8_t {
    kReplace,  // the state; its next value
    kAppend,   // a buffer for each state, and a marker of their shape; the next marker
    kScatter,  // the state, its older copy, the last indices and rows; this step's, and a marker
  };

  Update update;
  std::vector<int> states;
  int axis;   // that is appended to
  Dims rows;  // the shape of what is scattered, without its first size

  // Markers aside.
  int results() const { return update == Update::kReplace ? 1 : update == Update::kAppend ? 0 : 2; }
};

// The arguments for one group. Copies share their memory, so at most one may go on to a step.
class HeldGroup {
 public:
  // `values` are never written to. The form must outlive it.
  HeldGroup(const StateGroup& form, std::vector<TensorPointer> values, Queue& queue);

  const std::vector<TensorPointer>& arguments() const { return arguments_; }

  // That of each of its states.
  std::span<const int64_t> shape() const;

  // That of its `index`-th state, which lasts until another step has succeeded.
  TensorPointer value(size_t index, Queue& queue) const;

  // One that goes on from here on its own.
  HeldGroup copy(Queue& queue) const;

  // Takes its next arguments from the front of a step's results, and of the step's markers.
  void advance(std::span<Datum>& results, std::span<Datum>& markers);

  // These are for a group that is appended to.
  int64_t length() const { return shape()[form_->axis]; }
  void make_room(int64_t length, Queue& queue);
  void shorten(int64_t count);

 private:
  void relocate(const Dims& shape, int64_t needed, Queue& queue);

  const StateGroup* form_;
  std::vector<TensorPointer> arguments_;
};

}  // namespace ferrule
