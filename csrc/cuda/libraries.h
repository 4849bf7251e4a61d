// Matrix products by cuBLASLt and convolutions by cuDNN, with the algorithm that the library's
// heuristics put first. Nothing is timed.
//
// Each takes a generated kernel for the same operands, which runs whatever the library declines.
// With `tf32`, float32 may be rounded for the tensor cores; sums are float32 in every case.
#pragma once

#include <mutex>
#include <optional>

#include "cuda/api/cublaslt.h"
#include "cuda/api/cudnn.h"
#include "cuda/generated.h"
#include "runtime/kernel.h"

namespace ferrule::cuda {

// A library's handle on one GPU, which lasts as long as the process.
template <class Api>
struct Session {
  Session(std::shared_ptr<const Api> library, GpuPointer device)
      : api(std::move(library)), gpu(std::move(device)) {
    const Gpu::Scope scope(*gpu);
    api->call(api->create, &handle);
  }

  std::shared_ptr<const Api> api;
  GpuPointer gpu;
  void* handle = nullptr;
  mutable std::mutex mutex;  // for a library whose handle takes one thread at a time
};

// result [batch, M, N]: dense; left [batch, M, K]; right [batch, K, N]. Then, with the result's
// shape: a bias that is one dense row repeated, if `has_bias`; a dense addend, if `has_addend`.
// `tf32`. The result may be float32 where the matrices are float16.
Kernel make_matmul(std::shared_ptr<const Session<CublasLt>> session, const Attributes& attributes,
                   Kernel otherwise);

// result [batch, places..., filters], image [batch, pixels..., channels], weights [filters,
// window..., channels / groups]: all dense, over one to three axes. `strides`, `dilations`,
// `groups`, `tf32`. The padding before each axis follows the generated kernel's parameters.
Kernel make_conv(std::shared_ptr<const Session<Cudnn>> session, const Attributes& attributes,
                 Kernel otherwise);

// Loads generated kernels by their names, with the attribute `seed` if they draw random numbers.
// One whose `library` is "matmul" or "conv" stands behind that function above.
KernelLoader kernel_loader(std::shared_ptr<const Code> code,
                           std::shared_ptr<const Session<CublasLt>> matmuls,
                           std::shared_ptr<const Session<Cudnn>> convolutions);

struct LibraryLaunch {
  std::function<bool(const Frame&)> run;  // false if the library declines after all
  int64_t workspace_bytes;
};

// `library` where there is such a launch and it takes the operands, and else `generated`.
Launch prefer(std::optional<LibraryLaunch> library, Launch generated);

// Whether no operand is empty, and each is small enough for the libraries' 32-bit sizes.
bool fits_libraries(const Signature& signature);

}  // namespace ferrule::cuda
