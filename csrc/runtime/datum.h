// What a register holds: a value that outlives the segment that computed it.
#pragma once

#include <algorithm>
#include <memory>
#include <variant>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/memory.h"
#include "runtime/sizes.h"

namespace ferrule {

// Dense and row-major. Once the step that makes it has ended, only its one holder may change it.
struct Tensor {
  DType dtype;
  Dims shape;
  Memory memory;
  bool borrowed = false;   // the memory is the caller's, and must not be handed back as a result
  bool on_device = false;  // the host cannot read the memory

  int64_t bytes() const { return product(shape) * size_of(dtype); }

  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(memory.get());
  }
};

using TensorPointer = std::shared_ptr<Tensor>;

struct Sequence;

// Copies share their contents. A sequence may be changed in place only by its one holder.
using Datum = std::variant<std::monostate, TensorPointer, std::shared_ptr<Sequence>>;
using Data = std::vector<Datum>;

struct Sequence {
  Data items;
};

inline TensorPointer make_host_tensor(DType dtype, Dims shape) {
  Memory memory = allocate(checked_count(shape) * size_of(dtype));
  return std::make_shared<Tensor>(Tensor{dtype, std::move(shape), std::move(memory)});
}

// Of one on the host.
inline TensorPointer duplicate(const Tensor& tensor) {
  TensorPointer twin = make_host_tensor(tensor.dtype, tensor.shape);
  std::copy_n(tensor.memory.get(), tensor.bytes(), twin->memory.get());
  return twin;
}

// A result on the host, as a caller may have it to keep and to change.
inline TensorPointer unshared(TensorPointer tensor) {
  return tensor->borrowed || tensor.use_count() > 1 ? duplicate(*tensor) : std::move(tensor);
}

// Whether nothing else can see the tensor's memory, which may then be changed or given away.
inline bool is_exclusive(const TensorPointer& tensor) {
  return !tensor->borrowed && tensor.use_count() == 1 && tensor->memory.use_count() == 1;
}

inline const Tensor& as_tensor(const Datum& datum) { return *std::get<TensorPointer>(datum); }

}  // namespace ferrule
