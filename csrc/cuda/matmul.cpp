// cuBLASLt's matrices are column-major, so it sees each of ours transposed, and is asked for
// result' = right' * left'. Our row of biases is then its column, as its epilogue wants.
#include "cuda/libraries.h"
#include "cuda/stream.h"

namespace ferrule::cuda {
namespace {

constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;  // what NVIDIA recommends for Hopper

struct Settings {
  bool has_bias, has_addend, tf32;
};

// How a batch of matrices is stored, in the library's terms.
struct Stored {
  DType dtype;
  int64_t rows, columns, leading, batch_stride;
  bool transposed;
};

std::optional<Stored> stored(const Layout& operand) {
  const Dims &shape = operand.shape, &strides = operand.strides;
  const int64_t batch_stride = shape[0] == 1 ? 0 : strides[0];
  for (const auto& [inner, outer] : {std::pair{2, 1}, std::pair{1, 2}}) {
    const int64_t leading = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && leading >= shape[inner] &&
        batch_stride >= 0) {
      return Stored{operand.dtype, shape[inner], shape[outer], leading, batch_stride, inner == 1};
    }
  }
  return std::nullopt;
}

int element_type(DType dtype) {
  return dtype == DType::kFloat16    ? CUDA_R_16F
         : dtype == DType::kBFloat16 ? CUDA_R_16BF
                                     : CUDA_R_32F;
}

class Product {
 public:
  Product(const Session<CublasLt>& session, Settings settings, int64_t batch, Stored sums,
          Stored left, Stored right)
      : api_(*session.api),
        handle_(session.handle),
        settings_(settings),
        transposes_left_(left.transposed),
        transposes_right_(right.transposed),
        result_(describe(batch, sums)),
        left_(describe(batch, left)),
        right_(describe(batch, right)) {}

  // False if the library has no algorithm for it.
  bool choose() {
    const Handle preference = api_.make(api_.create_preference, api_.destroy_preference);
    set(api_.set_preference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    // A sum that is split must be put together in float32, not in a narrow result.
    set(api_.set_preference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (int operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(api_.set_preference, preference, operand, kOperandAlignment);
    }
    // The heuristics read nothing through the bias's address, but do look at its alignment.
    const Handle described = operation(reinterpret_cast<const void*>(uintptr_t{kOperandAlignment}));
    int found = 0;
    const int status =
        api_.heuristic(handle_, described.get(), right_.get(), left_.get(), result_.get(),
                       result_.get(), preference.get(), 1, &choice_, &found);
    return accepted(api_.heuristic.name, status) && found > 0 && choice_.state == 0;
  }

  int64_t workspace_bytes() const { return choice_.workspaceSize; }

  bool run(const Frame& frame) const {
    const float alpha = 1, beta = settings_.has_addend;
    // The bias's address is part of the description, so concurrent runs cannot share one.
    const Handle described = operation(settings_.has_bias ? frame.data[3] : nullptr);
    const std::byte* addend = settings_.has_addend ? frame.data.back() : frame.data[0];
    const int status = api_.matmul(handle_, described.get(), &alpha, frame.data[2], right_.get(),
                                   frame.data[1], left_.get(), &beta, addend, result_.get(),
                                   frame.data[0], result_.get(), &choice_.algo, workspace_of(frame),
                                   choice_.workspaceSize, Stream::of(frame).handle());
    return accepted(api_.matmul.name, status);
  }

 private:
  bool accepted(const char* function, int status) const {
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
      return false;
    if (status != 0) api_.fail(function, status);
    return true;
  }

  template <class Setter, class T>
  void set(const Setter& setter, const Handle& target, int attribute, T value) const {
    api_.call(setter, target.get(), attribute, &value, sizeof value);
  }

  Handle describe(int64_t batch, Stored matrices) const {
    Handle layout = api_.make(api_.create_layout, api_.destroy_layout, element_type(matrices.dtype),
                              matrices.rows, matrices.columns, matrices.leading);
    set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrices.batch_stride);
    return layout;
  }

  Handle operation(const void* bias) const {
    Handle described =
        api_.make(api_.create_operation, api_.destroy_operation,
                  settings_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (transposes_right_)
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (transposes_left_)
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    if (settings_.has_bias) {
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return described;
  }

  const CublasLt& api_;
  void* handle_;
  Settings settings_;
  bool transposes_left_, transposes_right_;
  Handle result_, left_, right_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

std::optional<LibraryLaunch> plan(const Session<CublasLt>& session, Settings settings,
                                  const Signature& signature) {
  const std::vector<Layout>& operands = signature.operands;
  const auto sums = stored(operands[0]), left = stored(operands[1]), right = stored(operands[2]);
  if (!fits_libraries(signature) || !sums || !left || !right) return std::nullopt;
  const Gpu::Scope scope(*session.gpu);
  const auto product =
      std::make_shared<Product>(session, settings, operands[0].shape[0], *sums, *left, *right);
  if (!product->choose()) return std::nullopt;
  return LibraryLaunch{[product](const Frame& frame) { return product->run(frame); },
                       product->workspace_bytes()};
}

}  // namespace

Kernel make_matmul(std::shared_ptr<const Session<CublasLt>> session, const Attributes& attributes,
                   Kernel otherwise) {
  const Settings settings{attributes.flag("has_bias"), attributes.flag("has_addend"),
                          attributes.flag("tf32")};
  return [=](const Signature& signature) {
    return prefer(plan(*session, settings, signature), otherwise(signature));
  };
}

}  // namespace ferrule::cuda
