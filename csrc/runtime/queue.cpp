#include "runtime/queue.h"

#include <chrono>
#include <cstring>

#include "runtime/planner.h"

namespace ferrule {

TensorPointer Queue::make_tensor(DType dtype, Dims shape) {
  return make_host_tensor(dtype, std::move(shape));
}

TensorPointer Queue::readable(TensorPointer tensor) {
  if (!tensor->on_device) return tensor;
  tensor = fetched(std::move(tensor));
  wait();
  return tensor;
}

void Queue::copy_rows(Pitched target, Pitched source, int64_t bytes, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) std::memcpy(target.row(row), source.row(row), bytes);
}

void Queue::submit(const Work& work) { work.launch_all(); }

double Queue::timed(FunctionRef<void()> launch) {
  const auto start = std::chrono::steady_clock::now();
  launch();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace ferrule
