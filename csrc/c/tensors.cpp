#include "c/tensors.h"

#include <algorithm>
#include <array>

namespace ferrule::c {
namespace {

constexpr int32_t kMaxRank = 32;

// In the order of ONNX's numbers, from 1.
constexpr auto kByNumber = [] {
  using enum DType;
  return std::array{kFloat32,    kUInt8,        kInt8,       kUInt16,    kInt16,      kInt32,
                    kInt64,      kString,       kBool,       kFloat16,   kFloat64,    kUInt32,
                    kUInt64,     kComplex64,    kComplex128, kBFloat16,  kFloat8E4M3, kFloat8E4M3UZ,
                    kFloat8E5M2, kFloat8E5M2UZ, kUInt4,      kInt4,      kFloat4E2M1, kFloat8E8M0,
                    kUInt2,      kInt2,         kFloat6E2M3, kFloat6E3M2};
}();
static_assert(kByNumber.size() == static_cast<size_t>(DType::kString) + 1);

int32_t number_of(DType dtype) {
  return static_cast<int32_t>(std::ranges::find(kByNumber, dtype) - kByNumber.begin() + 1);
}

std::string type_text(int32_t number) {
  const std::optional<DType> dtype = dtype_numbered(number);
  return std::to_string(number) + (dtype ? " (" + std::string(name_of(*dtype)) + ")" : "");
}

int64_t alignment_of(DType dtype) {
  const bool is_pair = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  return size_of(dtype) / (is_pair ? 2 : 1);
}

}  // namespace

std::optional<DType> dtype_numbered(int32_t number) {
  if (number < 1 || number > std::ssize(kByNumber)) return std::nullopt;
  const DType dtype = kByNumber[number - 1];
  return dtype == DType::kString ? std::nullopt : std::optional(dtype);
}

TensorPointer borrow(const Port& port, const ferrule_tensor& input) {
  const auto fault = [&](const std::string& what) {
    return RunError("input " + port.label + " " + what);
  };
  if (dtype_numbered(input.type) != port.dtype) {
    throw fault("has type " + type_text(input.type) + ", but the model takes " +
                type_text(number_of(port.dtype)));
  }
  if (input.rank < 0 || input.rank > kMaxRank)
    throw fault("cannot have rank " + std::to_string(input.rank));
  if (input.rank > 0 && input.shape == nullptr) throw fault("has NULL for its shape");
  Dims shape(input.shape, input.shape + input.rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      product(shape) > kMaxSize)
    throw fault("cannot have the shape " + shape_text(shape));
  if (product(shape) == 0) return make_host_tensor(port.dtype, std::move(shape));
  auto* const data = static_cast<std::byte*>(input.data);
  if (data == nullptr) throw fault("has NULL for its data");
  if (reinterpret_cast<uintptr_t>(data) % alignment_of(port.dtype) != 0)
    throw fault("is not aligned to " + std::to_string(alignment_of(port.dtype)) + " bytes");
  return std::make_shared<Tensor>(Tensor{
      .dtype = port.dtype, .shape = shape, .memory = Memory(Memory(), data), .borrowed = true});
}

void hand_over(Data results, ferrule_tensor* outputs) {
  std::vector<std::unique_ptr<TensorPointer>> owners;
  for (Datum& result : results) {
    owners.push_back(
        std::make_unique<TensorPointer>(unshared(std::get<TensorPointer>(std::move(result)))));
  }
  for (std::unique_ptr<TensorPointer>& owner : owners) {
    const Tensor& tensor = **owner;
    *outputs++ = {number_of(tensor.dtype), static_cast<int32_t>(tensor.shape.size()),
                  tensor.shape.data(), tensor.memory.get(), owner.release()};
  }
}

void release(ferrule_tensor& output) {
  const std::unique_ptr<TensorPointer> owner(static_cast<TensorPointer*>(output.owner));
  if (owner) output = {};
}

PortView::PortView(const Port& port) {
  const bool has_one_rank = port.shapes.size() == 1;
  static const Shape kNoShape;
  for (const Dimension& axis : has_one_rank ? port.shapes[0] : kNoShape) {
    shape_.push_back(axis.size);
    size_names_.push_back(axis.size == Dimension::kNone ? axis.name.c_str() : nullptr);
  }
  port_ = {port.name.c_str(), number_of(port.dtype),
           has_one_rank ? static_cast<int32_t>(shape_.size()) : -1, shape_.data(),
           size_names_.data()};
}

}  // namespace ferrule::c
