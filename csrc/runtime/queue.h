// All that the executor knows of a device.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>

#include "runtime/datum.h"
#include "runtime/function_ref.h"

namespace ferrule {

struct Work;

// A device, or a library for it, is missing or has failed.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Rows that start `pitch` bytes apart.
struct Pitched {
  std::byte* start;
  int64_t pitch;

  std::byte* row(int64_t index) const { return start + index * pitch; }
};

// Where one run at a time keeps its tensors and sends its work, which is done in order but perhaps
// later. This class is the CPU's queue, which does everything at once; another device overrides it.
class Queue {
 public:
  virtual ~Queue() = default;

  // Whether its memory is out of the host's reach.
  virtual bool is_device() const { return false; }

  // These bracket a run, on its thread. The last thing that it does before `end` is to `wait`.
  virtual void begin(const Data& /*inputs*/) {}
  virtual void end() noexcept {}

  // Waits for all work so far, and throws the first RunError that a kernel in it found.
  virtual void wait() {}

  virtual Memory allocate_arena(int64_t bytes) { return allocate_lasting(bytes); }
  virtual TensorPointer make_tensor(DType dtype, Dims shape);

  // The tensor, or a copy of it, where kernels can read it.
  virtual TensorPointer resident(TensorPointer tensor) { return tensor; }

  // The same where the host can read it: after the next `wait`, and at once.
  virtual TensorPointer fetched(TensorPointer tensor) { return tensor; }
  TensorPointer readable(TensorPointer tensor);

  // A resident result that may outlive the run, and that shares no memory with anything else.
  virtual TensorPointer detached(TensorPointer tensor) { return tensor; }

  // Between resident tensors: `rows` stretches of `bytes` each.
  virtual void copy_rows(Pitched target, Pitched source, int64_t bytes, int64_t rows);
  void copy_bytes(std::byte* target, std::byte* source, int64_t bytes) {
    copy_rows({target, bytes}, {source, bytes}, bytes, 1);
  }

  // Launches the work's calls, or else repeats what launching them did before.
  virtual void submit(const Work& work);

  // Calls `launch`, and returns the seconds that its work takes.
  virtual double timed(FunctionRef<void()> launch);
};

using QueueMaker = std::function<std::unique_ptr<Queue>()>;

}  // namespace ferrule
