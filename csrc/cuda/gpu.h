#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/api/driver.h"
#include "runtime/datum.h"
#include "runtime/function_ref.h"

namespace ferrule::cuda {

inline CUdeviceptr on_device(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

inline void* legacy_stream() { return reinterpret_cast<void*>(CU_STREAM_LEGACY); }

// What can be learnt of a GPU without taking a context on it.
struct Card {
  Card(const Driver& driver, int ordinal);

  int device = 0;
  std::string name;
  int compute_capability;  // 90 for 9.0
  int multiprocessors;
  bool has_pools;  // some virtual GPUs have none
};

// One GPU, in the primary context that other libraries in the process share. There is to be one of
// these for each, since what it takes from the driver is never given back.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  // Makes the context current on this thread for a scope. Throws DeviceError in a forked child.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
  };

  Gpu(std::shared_ptr<const Driver> driver, int ordinal);

  const Driver& driver() const { return *driver_; }
  int ordinal() const { return ordinal_; }
  int multiprocessors() const { return multiprocessors_; }

  // Calls `release` within a Scope if one can be had, for destructors.
  void clean_up(FunctionRef<void()> release) const noexcept;

  // For weights and arenas. Nothing may be using it when it is let go.
  Memory allocate_lasting(int64_t bytes) const;

  // Within a Scope. The memory is the stream's to use, and goes back in that stream's order.
  Memory allocate_in_order(int64_t bytes, void* stream) const;

  // Lets such memory outlive its stream, and be used on any other. A library that is given it does
  // not say which, so it goes back only after a wait for the whole device.
  static void detach(const Memory& memory);

  // Outside a run. Each is complete when it returns.
  TensorPointer upload(const Tensor& tensor) const;
  void download(std::byte* target, const std::byte* source, int64_t bytes) const;

 private:
  struct Release;

  // Memory that has been let go, but that work on some stream may still use.
  struct Retired {
    std::vector<CUdeviceptr> addresses;
    size_t bytes = 0;
  };

  // These are called within a Scope.
  template <class... Parameters, class... Arguments>
  std::byte* allocate(const Function<int(CUdeviceptr*, Parameters...)>& function,
                      Arguments... arguments) const;
  void retire(CUdeviceptr address, size_t bytes) const;
  void reclaim() const;

  std::shared_ptr<const Driver> driver_;
  int64_t process_;
  int ordinal_, multiprocessors_;
  void *context_ = nullptr, *pool_ = nullptr;
  mutable std::mutex mutex_;
  mutable Retired retired_;  // under `mutex_`
};

using GpuPointer = std::shared_ptr<const Gpu>;

}  // namespace ferrule::cuda
