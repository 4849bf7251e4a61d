#include "cuda/algorithms.h"

#include <cmath>
#include <limits>

#include "scalar/casts.h"

namespace ferrule::cuda {
namespace {

Dims key_of(const Problem& problem) {
  const auto& [has_bias, has_addend, has_relu] = problem.epilogue;
  Dims key = {has_bias, has_addend, has_relu, problem.tf32, std::ssize(problem.strides)};
  const auto add = [&](const Dims& part) { key.insert(key.end(), part.begin(), part.end()); };
  add(problem.strides), add(problem.dilations), add(problem.before);
  for (const Layout& operand : problem.operands) {
    add({static_cast<int64_t>(operand.dtype)}), add(operand.shape), add(operand.strides);
  }
  return key;
}

// The elements from an operand's first to its last.
int64_t span_of(const Layout& operand) {
  int64_t span = 1;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    span += (operand.shape[axis] - 1) * operand.strides[axis];
  }
  return span;
}

void require_ordinary(const Layout& operand) {
  if (operand.count() == 0) throw Declined("an operand is empty");
  if (std::ranges::min(operand.strides) < 0) throw Declined("an operand runs backwards");
  if (std::max({operand.count(), span_of(operand), std::ranges::max(operand.strides)}) >
      std::numeric_limits<int32_t>::max()) {
    throw Declined("an operand has 2^31 elements or more");
  }
}

// Holds a stream's context for a scope.
struct Running {
  explicit Running(Stream& running) : stream(running) { stream.begin({}); }
  Running(const Running&) = delete;
  ~Running() { stream.end(); }

  Stream& stream;
};

template <class T>
float widened(const Tensor& number) {
  return scalar::widen(*reinterpret_cast<const T*>(number.memory.get()));
}

// Memory to run a problem's algorithms on. Each of its inputs is one byte, repeated.
class Trial {
 public:
  Trial(const Problem& problem, Stream& stream) : stream_(stream), layout_(problem.operands[0]) {
    int64_t bytes = 0;
    for (const Layout& operand : std::span(problem.operands).subspan(1)) {
      bytes = std::max(bytes, span_of(operand) * size_of(operand.dtype));
    }
    inputs_ = stream.make_tensor(DType::kUInt8, {bytes});
    result_ = stream.make_tensor(layout_.dtype, layout_.shape);
    operands_.assign(problem.operands.size(), inputs_->memory.get());
    operands_[0] = result_->memory.get();
    const Layout& weights = problem.operands[2];
    weights_ = stream.make_tensor(DType::kUInt8, {span_of(weights) * size_of(weights.dtype)});
    operands_[2] = weights_->memory.get();
  }

  // A ReLU that is a plain maximum would turn NaN into 0, and neither library promises otherwise.
  // cuDNN's is also documented to clip at the largest float.
  bool keeps_nan_and_infinity(const Algorithm& algorithm) {
    return std::isnan(first_result(algorithm, kNan, kNan)) &&
           first_result(algorithm, kHuge, kHuge) != std::numeric_limits<float>::max();
  }

  // Some of cuDNN's engines for 16 bits give 0 for it, even with no ReLU.
  bool keeps_negative_infinity(const Algorithm& algorithm) {
    return first_result(algorithm, kHuge, kHuge | kSign) < 0;
  }

 private:
  // As every byte of a float of any size.
  static constexpr uint8_t kNan = 0xff, kHuge = 0x7b, kSign = 0x80;

  float first_result(const Algorithm& algorithm, uint8_t input_byte, uint8_t weight_byte) {
    stream_.fill(*weights_, weight_byte);
    stream_.fill(*inputs_, input_byte);
    run(algorithm);
    const TensorPointer first = stream_.fetched(std::make_shared<Tensor>(
        Tensor{.dtype = layout_.dtype, .shape = {}, .memory = result_->memory, .on_device = true}));
    stream_.wait();
    if (first->dtype == DType::kFloat16) return widened<scalar::Float16>(*first);
    if (first->dtype == DType::kBFloat16) return widened<scalar::BFloat16>(*first);
    return widened<float>(*first);
  }

  void run(const Algorithm& algorithm) {
    const TensorPointer workspace =
        stream_.make_tensor(DType::kUInt8, {algorithm.workspace_bytes() + kWorkspaceAlignment});
    algorithm.run(operands_, aligned_workspace(workspace->memory.get()), stream_);
  }

  Stream& stream_;
  Layout layout_;
  TensorPointer inputs_, weights_, result_;
  std::vector<std::byte*> operands_;
};

}  // namespace

AlgorithmPointer Chooser::choose(const Problem& problem) {
  std::ranges::for_each(problem.operands, require_ordinary);
  const Dims key = key_of(problem);
  const std::lock_guard lock(mutex_);
  if (AlgorithmPointer known = chosen_[key].lock()) return known;
  std::erase_if(chosen_, [](const auto& entry) { return entry.second.expired(); });
  const Running running(stream_);
  AlgorithmPointer algorithm = first_fit(problem);
  chosen_[key] = algorithm;
  return algorithm;
}

AlgorithmPointer Chooser::first_fit(const Problem& problem) {
  std::string reason = "it has no algorithm that fits";
  for (const auto& make : candidates(problem)) {
    try {
      const AlgorithmPointer algorithm = make();
      if (!problem.epilogue.has_relu) {
        if (problem.operands[0].dtype == DType::kFloat32 ||
            Trial(problem, stream_).keeps_negative_infinity(*algorithm)) {
          return algorithm;
        }
        reason = "it drops negative infinity";
        continue;
      }
      if (Trial(problem, stream_).keeps_nan_and_infinity(*algorithm)) return algorithm;
      reason = "its ReLU drops NaN or infinity";
      break;  // a slower algorithm would cost more than a ReLU of our own
    } catch (const Declined& declined) {
      reason = declined.what();
    }
  }
  throw Declined(reason);
}

}  // namespace ferrule::cuda
