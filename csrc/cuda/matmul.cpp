// cuBLASLt's matrices are column-major, so it sees each of ours transposed, and is asked for
// result' = right' * left'. Our row of biases is then its column, as its epilogue wants.
#include "cuda/libraries.h"

namespace ferrule::cuda {
namespace {

constexpr uint64_t kMaxMatmulWorkspace = uint64_t{32} << 20;  // what NVIDIA recommends for Hopper
constexpr int kMaxCandidates = 8;

using Heuristic = cublasLtMatmulHeuristicResult_t;

// How a batch of matrices is stored, in the library's terms.
struct Stored {
  DType dtype;
  int64_t batch, rows, columns, leading, batch_stride;
  bool transposed;
};

Stored stored(const Layout& operand) {
  const Dims &shape = operand.shape, &strides = operand.strides;
  for (const auto& [inner, outer] : {std::pair{2, 1}, std::pair{1, 2}}) {
    const int64_t leading = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && leading >= shape[inner]) {
      const int64_t batch_stride = shape[0] == 1 ? 0 : strides[0];
      return {operand.dtype, shape[0],     shape[inner], shape[outer],
              leading,       batch_stride, inner == 1};
    }
  }
  throw Declined("a matrix has neither dense rows nor dense columns");
}

int matrix_type(DType dtype) {
  return dtype == DType::kFloat16    ? CUDA_R_16F
         : dtype == DType::kBFloat16 ? CUDA_R_16BF
                                     : CUDA_R_32F;
}

// A problem in the library's terms.
class Product {
 public:
  Product(const CublasLt& api, void* handle, const Problem& problem)
      : api_(api),
        handle_(handle),
        epilogue_(problem.epilogue),
        tf32_(problem.tf32),
        transposes_left_(stored(problem.operands[1]).transposed),
        transposes_right_(stored(problem.operands[2]).transposed),
        result_(describe(stored(problem.operands[0]))),
        left_(describe(stored(problem.operands[1]))),
        right_(describe(stored(problem.operands[2]))) {}

  std::vector<Heuristic> ranking() const {
    const Handle preference = api_.make(api_.create_preference, api_.destroy_preference);
    set(api_.set_preference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        kMaxMatmulWorkspace);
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
    std::vector<Heuristic> found(kMaxCandidates);
    int count = 0;
    call(api_.heuristic, handle_, described.get(), right_.get(), left_.get(), result_.get(),
         result_.get(), preference.get(), kMaxCandidates, found.data(), &count);
    found.resize(count);
    std::erase_if(found, [](const Heuristic& one) { return one.state != 0; });
    return found;
  }

  void run(const Heuristic& choice, std::span<std::byte* const> operands, void* workspace,
           void* stream) const {
    const float alpha = 1, beta = epilogue_.has_addend;
    // The bias's address is part of the description, so concurrent runs cannot share one.
    const Handle described = operation(epilogue_.has_bias ? operands[3] : nullptr);
    const std::byte* addend = epilogue_.has_addend ? operands.back() : operands[0];
    call(api_.matmul, handle_, described.get(), &alpha, operands[2], right_.get(), operands[1],
         left_.get(), &beta, addend, result_.get(), operands[0], result_.get(), &choice.algo,
         workspace, choice.workspaceSize, stream);
  }

 private:
  template <class Signature, class... Arguments>
  void call(const Function<Signature>& function, Arguments... arguments) const {
    const int status = function(arguments...);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
      throw Declined(api_.error_string(status));
    }
    if (status != 0) api_.fail(function.name, status);
  }

  template <class Setter, class T>
  void set(const Setter& setter, const Handle& target, int attribute, T value) const {
    api_.call(setter, target.get(), attribute, &value, sizeof value);
  }

  Handle describe(Stored matrices) const {
    Handle layout = api_.make(api_.create_layout, api_.destroy_layout, matrix_type(matrices.dtype),
                              matrices.rows, matrices.columns, matrices.leading);
    set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(matrices.batch));
    set(api_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrices.batch_stride);
    return layout;
  }

  Handle operation(const void* bias) const {
    Handle described =
        api_.make(api_.create_operation, api_.destroy_operation,
                  tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (transposes_right_)
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (transposes_left_)
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
    if (const int steps = (epilogue_.has_bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                          (epilogue_.has_relu ? CUBLASLT_EPILOGUE_RELU : 0)) {
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_EPILOGUE, steps);
    }
    if (epilogue_.has_bias)
      set(api_.set_operation, described, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    return described;
  }

  const CublasLt& api_;
  void* handle_;
  Epilogue epilogue_;
  bool tf32_, transposes_left_, transposes_right_;
  Handle result_, left_, right_;
};

class MatmulAlgorithm : public Algorithm {
 public:
  MatmulAlgorithm(std::shared_ptr<const Product> product, const Heuristic& choice)
      : product_(std::move(product)), choice_(choice) {}

  int64_t workspace_bytes() const override { return choice_.workspaceSize; }

  void run(std::span<std::byte* const> operands, void* workspace, Stream& stream) const override {
    product_->run(choice_, operands, workspace, stream.handle());
  }

 private:
  std::shared_ptr<const Product> product_;
  Heuristic choice_;
};

class MatmulChooser : public Chooser {
 public:
  MatmulChooser(std::shared_ptr<const CublasLt> api, const GpuPointer& gpu)
      : Chooser("cuBLASLt", gpu), api_(std::move(api)) {
    const Gpu::Scope scope(*gpu);
    api_->call(api_->create, &handle_);
  }

 private:
  Candidates candidates(const Problem& problem) const override {
    const auto product = std::make_shared<const Product>(*api_, handle_, problem);
    Candidates found;
    for (const Heuristic& choice : product->ranking()) {
      found.push_back([=] { return std::make_shared<MatmulAlgorithm>(product, choice); });
    }
    return found;
  }

  std::shared_ptr<const CublasLt> api_;
  void* handle_ = nullptr;
};

}  // namespace

std::shared_ptr<Chooser> matmul_chooser(std::shared_ptr<const CublasLt> api, GpuPointer gpu) {
  return std::make_shared<MatmulChooser>(std::move(api), gpu);
}

}  // namespace ferrule::cuda
