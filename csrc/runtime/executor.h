#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/program.h"

namespace ferrule {

// The caller's side of a run. Either function may end the run by throwing. This class suits a
// program that has no host call.
class Host {
 public:
  virtual ~Host() = default;

  virtual Data call(int /*index*/, Data /*inputs*/) { throw std::logic_error("there is no host"); }

  // Called now and then during a long loop, so that it can be interrupted.
  virtual void poll() {}
};

// How long each kernel call and host call took, in the order that they ran.
struct Timing {
  int site;
  double seconds;
  Dims symbols;  // of the call's segment
};

struct RunOptions {
  std::vector<Timing>* timings = nullptr;
  size_t first_on_device = 0, end_on_device = 0;  // the results that are not brought to the host
};

// Runs one program, from any number of threads at once.
class Executor {
 public:
  Executor(Program program, int threads, QueueMaker make_queue);

  const Program& program() const { return program_; }

  // The inputs must have the types that the program was compiled for. It computes in the default
  // float mode, whatever the caller's is.
  Data run(Data inputs, Host& host, RunOptions options) const;

  // Lends the queue of a run, and waits for the work that it is given.
  void with_queue(FunctionRef<void(Queue&)> use) const;

 private:
  class Run;

  // What a run borrows for its length.
  struct Context {
    std::unique_ptr<Queue> queue;
    Memory arena;
    int64_t capacity = 0;
    int slack_runs = 0;  // how many runs in a row have needed little of the arena
  };

  Context borrow_context() const;
  Randomness next_randomness() const;

  Program program_;
  int threads_;
  QueueMaker make_queue_;
  mutable std::atomic<uint64_t> runs_ = 0;       // counted only if the program draws
  mutable std::vector<Context> spare_contexts_;  // as many as there have been runs at once
};

}  // namespace ferrule
