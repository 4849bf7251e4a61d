// cuDNN lists a tensor's sizes with the channels second whatever their order in memory, and wants
// at least two axes. Its precompiled engines pad both ends of an axis alike, and know one epilogue:
// the addend, the bias and the ReLU, in that order.
#include <numeric>

#include "cuda/descriptor.h"
#include "cuda/libraries.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kMaxWorkspace = int64_t{256} << 20;
// In float32, the engines that round nothing come after some thirty that do.
constexpr size_t kMaxConfigurations = 96, kMaxNotes = 32;

// An operand's number is its place among the problem's. Those of values on the way follow.
constexpr int64_t kFirstVirtual = 16;

// A value for each spatial axis, after `neutral` for the one that is added to a single axis.
Dims spatial(std::span<const int64_t> values, int64_t neutral) {
  Dims sizes(values.size() == 1, neutral);
  sizes.insert(sizes.end(), values.begin(), values.end());
  return sizes;
}

int element_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDNN_DATA_HALF;
  return dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// Throws unless padding each end by `before` gives the result's places.
void require_symmetric(const Problem& problem) {
  for (size_t axis = 0; axis < problem.before.size(); ++axis) {
    const auto size = [&](int operand) { return problem.operands[operand].shape[1 + axis]; };
    const int64_t padded = size(1) + 2 * problem.before[axis], stride = problem.strides[axis];
    const int64_t extent = saturating_multiply(size(2) - 1, problem.dilations[axis]) + 1;
    const int64_t largest = std::max({padded, stride, problem.dilations[axis]});
    if (problem.before[axis] < 0 || padded < extent || largest > INT32_MAX ||
        (padded - extent) / stride + 1 != size(0)) {
      throw Declined("the two ends of an axis are not padded alike");
    }
  }
}

// Writes a problem as cuDNN's graph of operations.
class GraphWriter {
 public:
  GraphWriter(const Cudnn& api, const Problem& problem) : api_(api), problem_(problem) {
    const auto& [has_bias, has_addend, has_relu] = problem.epilogue;
    steps_left_ = has_bias + has_addend + has_relu;
    Descriptor sums = convolve();
    if (has_addend) sums = apply(CUDNN_POINTWISE_ADD, sums, {operand(3 + has_bias)});
    if (has_bias) sums = apply(CUDNN_POINTWISE_ADD, sums, {bias()});
    if (has_relu) apply(CUDNN_POINTWISE_RELU_FWD, sums, {});
  }

  Descriptor graph(void* handle) const {
    return Descriptor(api_, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .finalized();
  }

 private:
  Descriptor tensor(int64_t number, DType dtype, const Dims& shape) const {
    Dims sizes = spatial(std::span(shape).subspan(1, shape.size() - 2), 1);
    sizes.insert(sizes.begin(), shape.front());
    sizes.push_back(shape.back());
    Dims strides = Layout::dense(dtype, sizes).strides;
    for (Dims* axes : {&sizes, &strides})
      std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
    return Descriptor(api_, CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, element_type(dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, number + 1)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{kOperandAlignment})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, number >= kFirstVirtual)
        .finalized();
  }

  Descriptor operand(int number) const {
    return tensor(number, problem_.operands[number].dtype, problem_.operands[number].shape);
  }

  Descriptor bias() const {
    Dims shape = problem_.operands[0].shape;
    std::fill(shape.begin(), shape.end() - 1, 1);
    return tensor(3, problem_.operands[3].dtype, shape);
  }

  // What the next operation writes: the result, if it is the last.
  Descriptor next_value() {
    if (steps_left_ == 0) return operand(0);
    return tensor(kFirstVirtual + steps_left_--, DType::kFloat32, problem_.operands[0].shape);
  }

  Descriptor convolve() {
    const Dims pads = spatial(problem_.before, 0);
    const Descriptor geometry =
        Descriptor(api_, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{std::ssize(pads)})
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, spatial(problem_.dilations, 1))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64,
                 spatial(problem_.strides, 1))
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, pads)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, pads)
            .finalized();
    const Descriptor sums = next_value();
    operations_.push_back(
        Descriptor(api_, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0f)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0f)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {geometry})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {operand(1)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {operand(2)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {sums})
            .finalized());
    return sums;
  }

  Descriptor apply(int mode, const Descriptor& x, const std::vector<Descriptor>& other) {
    const Descriptor function =
        Descriptor(api_, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN)
            .finalized();
    const Descriptor y = next_value();
    Descriptor operation(api_, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y});
    if (!other.empty()) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    operations_.push_back(operation.finalized());
    return y;
  }

  const Cudnn& api_;
  const Problem& problem_;
  int steps_left_;
  std::vector<Descriptor> operations_;
};

// Transforms would spread a NaN or an infinity to places whose windows do not hold it, and an
// engine that compiles its kernel takes most of a second for each new size.
bool is_fit(const Descriptor& configuration, const Problem& problem) {
  const Descriptor engine =
      configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  const bool exact = problem.operands[0].dtype == DType::kFloat32 && !problem.tf32;
  const auto is_unfit = [&](int note) {
    return note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           (exact && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  };
  const auto numerics =
      engine.get<int>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, kMaxNotes);
  const auto behavior =
      engine.get<int>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, kMaxNotes);
  return std::ranges::none_of(numerics, is_unfit) &&
         std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

class ConvAlgorithm : public Algorithm {
 public:
  ConvAlgorithm(const Cudnn& api, void* handle, const Descriptor& configuration)
      : api_(api),
        plan_(Descriptor(api, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                  .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                  .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
                  .finalized()),
        workspace_bytes_(
            plan_.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64).at(0)) {
    if (workspace_bytes_ > kMaxWorkspace) throw Declined("it needs too much memory");
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(std::span<std::byte* const> operands, void* workspace, Stream& stream) const override {
    Dims numbers(operands.size());
    std::iota(numbers.begin(), numbers.end(), 1);
    const Descriptor addresses =
        Descriptor(api_, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, numbers)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                 std::vector<void*>(operands.begin(), operands.end()))
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
            .finalized();
    const std::lock_guard lock(mutex_);
    require_accepted(api_, api_.execute.name,
                     api_.execute(stream.cudnn(api_), plan_.handle(), addresses.handle()));
  }

 private:
  const Cudnn& api_;
  Descriptor plan_;
  int64_t workspace_bytes_;
  mutable std::mutex mutex_;  // not every engine's plan takes several threads at once
};

class ConvChooser : public Chooser {
 public:
  ConvChooser(std::shared_ptr<const Cudnn> api, const GpuPointer& gpu)
      : Chooser("cuDNN", gpu), api_(std::move(api)) {
    const Gpu::Scope scope(*gpu);
    api_->call(api_->create, &handle_);
  }

 private:
  Candidates candidates(const Problem& problem) const override {
    require_symmetric(problem);
    const Descriptor graph = GraphWriter(*api_, problem).graph(handle_);
    Candidates found;
    for (const int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      const Descriptor heuristic = Descriptor(*api_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                       .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                       .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                                       .finalized();
      for (const Descriptor& configuration :
           heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                           kMaxConfigurations)) {
        if (!is_fit(configuration, problem)) continue;
        found.push_back(
            [=, this] { return std::make_shared<ConvAlgorithm>(*api_, handle_, configuration); });
      }
      // The fallback engines are slow, and worth having only for the sums.
      if (!found.empty() || problem.epilogue != Epilogue{}) break;
    }
    return found;
  }

  std::shared_ptr<const Cudnn> api_;
  void* handle_ = nullptr;
};

}  // namespace

std::shared_ptr<Chooser> conv_chooser(std::shared_ptr<const Cudnn> api, GpuPointer gpu) {
  return std::make_shared<ConvChooser>(std::move(api), gpu);
}

}  // namespace ferrule::cuda
