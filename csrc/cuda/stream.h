#pragma once

#include <array>
#include <optional>

#include "cuda/api/cudnn.h"
#include "cuda/device/interface.h"
#include "cuda/gpu.h"
#include "cuda/replay.h"
#include "runtime/kernel.h"

namespace ferrule::cuda {

// A run's queue on a GPU: a stream of its own, which no other work waits for or holds up.
class Stream : public Queue {
 public:
  // With `uses_graphs`, work that recurs is captured and replayed.
  Stream(GpuPointer gpu, bool uses_graphs);
  ~Stream() override;

  static Stream& of(const Frame& frame) { return static_cast<Stream&>(frame.queue); }

  void* handle() const { return owned_->stream.get(); }
  const void* fault() const { return owned_->fault_slot.get(); }

  // A handle that is bound to this stream. `library` must outlive it.
  void* cudnn(const Cudnn& library);

  bool is_device() const override { return true; }

  // Inputs on the device are taken to be ready for the default stream.
  void begin(const Data& inputs) override;
  void end() noexcept override;
  void wait() override;

  Memory allocate_arena(int64_t bytes) override { return gpu_->allocate_lasting(bytes); }
  TensorPointer make_tensor(DType dtype, Dims shape) override;
  TensorPointer resident(TensorPointer tensor) override;
  TensorPointer fetched(TensorPointer tensor) override;
  TensorPointer detached(TensorPointer tensor) override;

  void copy_rows(Pitched target, Pitched source, int64_t bytes, int64_t rows) override;
  void fill(const Tensor& tensor, uint8_t byte);
  void submit(const Work& work) override;
  double timed(FunctionRef<void()> launch) override;

 private:
  // Host memory that the device writes to. A download to any other makes the host wait.
  struct Pinned {
    Fault fault;
    std::array<std::byte, size_t{1} << 20> staging;
  };

  // A tensor that `wait` completes.
  struct Download {
    TensorPointer target;
    std::span<const std::byte> staged;  // empty if it goes straight to its target
  };

  // What must be destroyed with the context current.
  struct Owned {
    Handle stream, event, pinned, cudnn;
    Memory fault_slot;
    std::optional<Replays> replays;
  };

  Pinned& pinned() const { return *static_cast<Pinned*>(owned_->pinned.get()); }
  void clear_fault();

  GpuPointer gpu_;
  const Driver& driver_;
  std::unique_ptr<Owned> owned_;
  std::optional<Gpu::Scope> scope_;  // for the length of a run
  std::vector<Download> downloads_;
  size_t staged_bytes_ = 0;
};

// Where every tensor starts, as kernels and the libraries' algorithms count on. An input that
// starts elsewhere is copied.
constexpr uint32_t kOperandAlignment = 16;

// The start of a launch's workspace, aligned as the libraries want it.
constexpr int64_t kWorkspaceAlignment = 256;

inline void* aligned_workspace(std::byte* start) {
  return reinterpret_cast<void*>(round_up(reinterpret_cast<intptr_t>(start), kWorkspaceAlignment));
}

}  // namespace ferrule::cuda
