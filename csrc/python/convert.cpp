#include "python/convert.h"

#include "python/gil.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

// The commonest types by NumPy's numbers for them. The others go by name, which is slower.
constexpr std::pair<DType, int> kNumpyTypes[] = {
    {DType::kFloat32, py::dtype::num_of<float>()},
    {DType::kInt64, py::dtype::num_of<int64_t>()},
    {DType::kInt32, py::dtype::num_of<int32_t>()},
    {DType::kBool, py::dtype::num_of<bool>()},
    {DType::kUInt8, py::dtype::num_of<uint8_t>()},
    {DType::kFloat64, py::dtype::num_of<double>()},
    {DType::kUInt32, py::dtype::num_of<uint32_t>()},
    {DType::kUInt64, py::dtype::num_of<uint64_t>()},
    {DType::kString, py::dtype::num_of<int64_t>()},
};

py::dtype to_numpy(DType dtype) {
  for (const auto& [known, number] : kNumpyTypes) {
    if (known == dtype) return py::dtype(number);
  }
  return py::dtype(std::string(name_of(dtype)));  // the compiler has imported ml_dtypes if need be
}

DType dtype_of(const py::array& array) {
  const py::dtype dtype = array.dtype();
  for (const auto& [known, number] : kNumpyTypes) {
    if (number == dtype.normalized_num()) return known;
  }
  // `dtype.name` is computed by Python code, during which a thread may be ended; see gil.h.
  return dtype_named(dtype.attr("type").attr("__name__").cast<std::string>());
}

Data from_python(const py::list& values, bool copies) {
  Data data;
  for (const py::handle value : values) {
    if (py::isinstance<py::list>(value)) {
      data.push_back(
          std::make_shared<Sequence>(Sequence{from_python(value.cast<py::list>(), copies)}));
      continue;
    }
    if (py::isinstance<Tensor>(value)) {
      Tensor tensor = value.cast<Tensor>();
      tensor.borrowed = true;
      data.push_back(std::make_shared<Tensor>(std::move(tensor)));
      continue;
    }
    if (!py::isinstance<py::array>(value)) throw py::type_error("expected an array or a list");
    const auto array = py::reinterpret_borrow<py::array>(value);
    if (!(array.flags() & py::array::c_style)) throw py::value_error("expected a row-major array");
    const Memory memory(Memory(), static_cast<std::byte*>(const_cast<void*>(array.data())));
    const Tensor tensor{dtype_of(array), Dims(array.shape(), array.shape() + array.ndim()), memory,
                        true};
    data.push_back(copies ? duplicate(tensor) : std::make_shared<Tensor>(tensor));
  }
  return data;
}

}  // namespace

Data borrow(const py::list& values) { return from_python(values, false); }

Data copy(const py::list& values) { return from_python(values, true); }

py::list release(Data data) {
  py::list values;
  for (Datum& datum : data) {
    if (auto* held = std::get_if<std::shared_ptr<Sequence>>(&datum)) {
      const std::shared_ptr<Sequence> sequence = std::move(*held);
      values.append(
          release(sequence.use_count() == 1 ? std::move(sequence->items) : Data(sequence->items)));
    } else {
      TensorPointer tensor = std::get<TensorPointer>(std::move(datum));
      values.append(tensor->on_device ? py::cast(tensor)
                                      : py::object(as_array(unshared(std::move(tensor)))));
    }
  }
  return values;
}

py::array as_array(const std::shared_ptr<Tensor>& tensor) {
  if (tensor->on_device) throw std::logic_error("the host cannot read this tensor");
  auto holder = std::make_unique<Memory>(tensor->memory);
  const py::capsule owner(holder.get(), [](void* memory) {
    std::unique_ptr<Memory>(static_cast<Memory*>(memory)).reset();
  });
  const void* data = holder.release()->get();
  return {to_numpy(tensor->dtype), tensor->shape, data, owner};
}

Memory hold(py::array array) {
  auto* const elements = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {elements, [owner = array.release()](std::byte*) {
            const PyGILState_STATE state = or_sleep_at_exit(PyGILState_Ensure);
            owner.dec_ref();
            PyGILState_Release(state);
          }};
}

Layout layout_of(const py::array& array) {
  Layout layout{dtype_of(array), Dims(array.shape(), array.shape() + array.ndim()), {}};
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis)
    layout.strides.push_back(array.strides(axis) / array.itemsize());
  return layout;
}

}  // namespace ferrule::python
