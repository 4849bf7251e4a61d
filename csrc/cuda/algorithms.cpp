#include "cuda/algorithms.h"

#include <limits>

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

// Memory to run a problem's algorithms on. Its inputs are all the same bytes.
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
  }

  // A ReLU that is a plain maximum would turn NaN into 0, and neither library promises otherwise.
  bool keeps_nan(const Algorithm& algorithm) {
    constexpr uint8_t kNan = 0xff;  // as every byte of a float of any size
    stream_.fill(*inputs_, kNan);
    run(algorithm);
    const TensorPointer first = stream_.fetched(std::make_shared<Tensor>(
        Tensor{.dtype = layout_.dtype, .shape = {}, .memory = result_->memory, .on_device = true}));
    stream_.wait();
    return std::ranges::any_of(std::span(first->memory.get(), first->bytes()),
                               [](std::byte part) { return part != std::byte{0}; });
  }

 private:
  void run(const Algorithm& algorithm) {
    const TensorPointer workspace =
        stream_.make_tensor(DType::kUInt8, {algorithm.workspace_bytes() + kWorkspaceAlignment});
    algorithm.run(operands_, aligned_workspace(workspace->memory.get()), stream_);
  }

  Stream& stream_;
  Layout layout_;
  TensorPointer inputs_, result_;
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
      if (!problem.epilogue.has_relu || Trial(problem, stream_).keeps_nan(*algorithm)) {
        return algorithm;
      }
      reason = "its ReLU drops NaN";
      break;  // a slower algorithm would cost more than a ReLU of our own
    } catch (const Declined& declined) {
      reason = declined.what();
    }
  }
  throw Declined(reason);
}

}  // namespace ferrule::cuda
