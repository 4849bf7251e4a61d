// Tensors on a GPU to and from DLPack capsules, as version 1 of that standard lays them out.
#include <pybind11/stl.h>

#include <algorithm>

#include "python/bindings.h"
#include "runtime/datum.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

constexpr int32_t kCuda = 2;

struct ElementType {
  uint8_t code, bits;
  uint16_t lanes;

  bool operator==(const ElementType&) const = default;
};

struct Description {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  ElementType dtype;
  int64_t *shape, *strides;  // no strides means row-major
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";

  Description tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";

  uint32_t major = 1, minor = 1;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags = 0;
  Description tensor;
};

// The standard's type codes. It packs the types under a byte, which we do not.
constexpr std::pair<DType, uint8_t> kCodes[] = {
    {DType::kInt8, 0},          {DType::kInt16, 0},         {DType::kInt32, 0},
    {DType::kInt64, 0},         {DType::kUInt8, 1},         {DType::kUInt16, 1},
    {DType::kUInt32, 1},        {DType::kUInt64, 1},        {DType::kFloat16, 2},
    {DType::kFloat32, 2},       {DType::kFloat64, 2},       {DType::kBFloat16, 4},
    {DType::kComplex64, 5},     {DType::kComplex128, 5},    {DType::kBool, 6},
    {DType::kFloat8E4M3, 10},   {DType::kFloat8E4M3UZ, 11}, {DType::kFloat8E5M2, 12},
    {DType::kFloat8E5M2UZ, 13}, {DType::kFloat8E8M0, 14},
};

ElementType element_type(const std::pair<DType, uint8_t>& entry) {
  return {entry.second, static_cast<uint8_t>(8 * size_of(entry.first)), 1};
}

Dims row_major(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

template <class Managed>
struct Export {
  Managed managed;
  Tensor tensor;
  Dims strides;

  static void destroy(Managed* managed) {
    std::unique_ptr<Export>(static_cast<Export*>(managed->context)).reset();
  }

  // A consumer renames the capsule, and calls the deleter itself.
  static void destroy_unless_consumed(PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;
    destroy(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName)));
  }
};

template <class Managed>
py::capsule to_capsule(const Tensor& tensor, int ordinal) {
  const auto* entry = std::ranges::find(kCodes, tensor.dtype, &std::pair<DType, uint8_t>::first);
  if (entry == std::end(kCodes))
    throw py::buffer_error("DLPack has no " + std::string(name_of(tensor.dtype)));
  auto held =
      std::make_unique<Export<Managed>>(Export<Managed>{{}, tensor, row_major(tensor.shape)});
  held->managed.tensor = {tensor.bytes() == 0 ? nullptr : tensor.memory.get(),
                          kCuda,
                          ordinal,
                          static_cast<int32_t>(tensor.shape.size()),
                          element_type(*entry),
                          held->tensor.shape.data(),
                          held->strides.data(),
                          0};
  held->managed.context = held.get();
  held->managed.deleter = Export<Managed>::destroy;
  py::capsule capsule(&held->managed, Managed::kName, Export<Managed>::destroy_unless_consumed);
  held.release();
  return capsule;
}

const Description& description_in(const py::capsule& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName))
    return capsule.get_pointer<Unversioned>()->tensor;
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName) &&
      capsule.get_pointer<Versioned>()->major == 1) {
    return capsule.get_pointer<Versioned>()->tensor;
  }
  throw py::buffer_error("it gives no DLPack capsule of version 1");
}

// The capsule is not consumed, so it keeps the memory alive for as long as the caller keeps it.
//
// Returns the tensor, `None` and `None` if it is row-major. Otherwise the tensor is the vector that
// spans its elements, and is followed by its shape and its strides.
py::tuple from_capsule(const py::capsule& capsule, int ordinal) {
  const Description& given = description_in(capsule);
  if (given.device_type != kCuda) throw py::buffer_error("it is not on an NVIDIA GPU");
  if (given.device_id != ordinal) {
    throw py::buffer_error("it is on cuda:" + std::to_string(given.device_id) +
                           ", but the model on cuda:" + std::to_string(ordinal));
  }
  const auto* entry = std::ranges::find(kCodes, given.dtype, element_type);
  if (entry == std::end(kCodes)) throw py::buffer_error("its element type is not one of Ferrule's");
  const Dims shape(given.shape, given.shape + given.rank), dense = row_major(shape);
  const Dims strides = given.strides ? Dims(given.strides, given.strides + given.rank) : dense;
  std::byte* first = static_cast<std::byte*>(given.data) + given.byte_offset;
  const int64_t size = size_of(entry->first);
  bool is_dense = reinterpret_cast<uintptr_t>(first) % std::min<int64_t>(size, 8) == 0;
  int64_t lowest = 0, highest = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    is_dense &= shape[axis] == 1 || strides[axis] == dense[axis];
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  }
  const auto tensor = [&](Dims sizes, std::byte* start) {
    return Tensor{entry->first, std::move(sizes), Memory(Memory(), start), true, true};
  };
  if (is_dense || product(shape) == 0)
    return py::make_tuple(tensor(shape, first), py::none(), py::none());
  return py::make_tuple(tensor({highest - lowest + 1}, first + lowest * size), shape, strides);
}

}  // namespace

void bind_dlpack(py::module_& module) {
  module.def("from_dlpack", &from_capsule);
  module.def("to_dlpack", [](const Tensor& tensor, int ordinal, bool versioned) {
    return versioned ? to_capsule<Versioned>(tensor, ordinal)
                     : to_capsule<Unversioned>(tensor, ordinal);
  });
}

}  // namespace ferrule::python
