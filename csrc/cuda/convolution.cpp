// cuDNN lists a tensor's sizes with the channels second whatever their order in memory, wants at
// least two axes, and pads both ends of an axis alike.
#include <array>
#include <limits>

#include "cuda/libraries.h"
#include "cuda/stream.h"

namespace ferrule::cuda {
namespace {

constexpr size_t kMaxWorkspace = size_t{1} << 30;

using Sizes = std::vector<int>;

struct Settings {
  Dims strides, dilations;
  int64_t groups;
  bool tf32;
};

// A value for each spatial axis, after `neutral` for the one that is added to a single axis.
Sizes spatial(std::span<const int64_t> values, int neutral) {
  Sizes sizes(values.size() == 1, neutral);
  for (int64_t value : values) sizes.push_back(static_cast<int>(value));
  return sizes;
}

Sizes channels_second(const Dims& shape) {
  Sizes sizes = spatial(std::span(shape).subspan(1, shape.size() - 2), 1);
  sizes.insert(sizes.begin(), {static_cast<int>(shape.front()), static_cast<int>(shape.back())});
  return sizes;
}

Sizes channels_last_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  int stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis > 1; --axis) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  strides[0] = stride;
  return strides;
}

// Whether padding each end by `before` gives the result's places.
bool is_symmetric(const Settings& settings, const Signature& signature, const Dims& before) {
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const auto size = [&](int operand) { return signature.operands[operand].shape[1 + axis]; };
    const int64_t padded = size(1) + 2 * before[axis], stride = settings.strides[axis];
    const int64_t extent = saturating_multiply(size(2) - 1, settings.dilations[axis]) + 1;
    const int64_t largest = std::max({padded, stride, settings.dilations[axis]});
    if (before[axis] < 0 || padded < extent || largest > std::numeric_limits<int>::max() ||
        (padded - extent) / stride + 1 != size(0)) {
      return false;
    }
  }
  return true;
}

class Convolution {
 public:
  Convolution(const Cudnn& api, const Settings& settings, const Signature& signature,
              const Dims& before)
      : api_(api),
        result_(describe(signature.operands[0])),
        image_(describe(signature.operands[1])),
        weights_(api.make(api.create_filter, api.destroy_filter)),
        operation_(api.make(api.create_convolution, api.destroy_convolution)) {
    const Layout& weights = signature.operands[2];
    const Sizes sizes = channels_second(weights.shape), pads = spatial(before, 0);
    api.call(api.set_filter, weights_.get(), element_type(weights), CUDNN_TENSOR_NHWC,
             static_cast<int>(sizes.size()), sizes.data());
    api.call(api.set_convolution, operation_.get(), static_cast<int>(pads.size()), pads.data(),
             spatial(settings.strides, 1).data(), spatial(settings.dilations, 1).data(),
             CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    api.call(api.set_groups, operation_.get(), static_cast<int>(settings.groups));
    // The default would let float32 be rounded to TF32.
    const bool exact = weights.dtype == DType::kFloat32 && !settings.tf32;
    api.call(api.set_math, operation_.get(), exact ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH);
  }

  // False if the library has no algorithm for it. Those by transforms are passed over: they would
  // spread a NaN or an infinity to places whose windows do not hold it.
  bool choose(void* handle) {
    std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranking;
    int found = 0;
    const int status =
        api_.heuristic(handle, image_.get(), weights_.get(), operation_.get(), result_.get(),
                       static_cast<int>(ranking.size()), &found, ranking.data());
    if (!accepted(api_.heuristic.name, status)) return false;
    for (const auto& candidate : std::span(ranking).first(found)) {
      algorithm_ = candidate.algo;
      if (candidate.status == 0 && algorithm_ <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM &&
          api_.workspace_size(handle, image_.get(), weights_.get(), operation_.get(), result_.get(),
                              algorithm_, &workspace_bytes_) == 0 &&
          workspace_bytes_ <= kMaxWorkspace) {
        return true;
      }
    }
    return false;
  }

  int64_t workspace_bytes() const { return workspace_bytes_; }

  bool run(const Frame& frame) const {
    const float alpha = 1, beta = 0;
    const int status =
        api_.convolve(Stream::of(frame).cudnn(api_), &alpha, image_.get(), frame.data[1],
                      weights_.get(), frame.data[2], operation_.get(), algorithm_,
                      workspace_of(frame), workspace_bytes_, &beta, result_.get(), frame.data[0]);
    return accepted(api_.convolve.name, status);
  }

 private:
  bool accepted(const char* function, int status) const {
    const int category = status / 1000 * 1000;
    if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) return false;
    if (status != 0) api_.fail(function, status);
    return true;
  }

  static int element_type(const Layout& operand) {
    if (operand.dtype == DType::kFloat16) return CUDNN_DATA_HALF;
    return operand.dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  }

  Handle describe(const Layout& operand) const {
    Handle tensor = api_.make(api_.create_tensor, api_.destroy_tensor);
    const Sizes sizes = channels_second(operand.shape);
    api_.call(api_.set_tensor, tensor.get(), element_type(operand), static_cast<int>(sizes.size()),
              sizes.data(), channels_last_strides(sizes).data());
    return tensor;
  }

  const Cudnn& api_;
  Handle result_, image_, weights_, operation_;
  int algorithm_ = 0;
  size_t workspace_bytes_ = 0;
};

std::optional<LibraryLaunch> plan(const Session<Cudnn>& session, const Settings& settings,
                                  const Signature& signature, const Dims& before) {
  if (!fits_libraries(signature) || !is_symmetric(settings, signature, before)) return std::nullopt;
  const Gpu::Scope scope(*session.gpu);
  const auto convolution = std::make_shared<Convolution>(*session.api, settings, signature, before);
  const std::lock_guard lock(session.mutex);
  if (!convolution->choose(session.handle)) return std::nullopt;
  return LibraryLaunch{[convolution](const Frame& frame) { return convolution->run(frame); },
                       convolution->workspace_bytes()};
}

}  // namespace

Kernel make_conv(std::shared_ptr<const Session<Cudnn>> session, const Attributes& attributes,
                 Kernel otherwise) {
  const Settings settings{attributes.get<Dims>("strides"), attributes.get<Dims>("dilations"),
                          attributes.get<int64_t>("groups"), attributes.flag("tf32")};
  return [=](Signature signature) {
    Dims& parameters = signature.parameters;
    const Dims before(parameters.end() - settings.strides.size(), parameters.end());
    parameters.resize(parameters.size() - before.size());
    return prefer(plan(*session, settings, signature, before), otherwise(signature));
  };
}

}  // namespace ferrule::cuda
