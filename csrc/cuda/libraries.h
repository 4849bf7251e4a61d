// Matrix products by cuBLASLt and convolutions by cuDNN.
//
// matmul: result [batch, M, N], dense; left [batch, M, K]; right [batch, K, N]. The result may be
// float32 where the matrices have 16 bits.
//
// conv: result [batch, places..., filters], image [batch, pixels..., channels], weights [filters,
// window..., channels / groups], all dense and of one type, over one to three axes. `strides`,
// `dilations`.
//
// Then, with the result's shape and type: a bias that is one dense row repeated, if `has_bias`, and
// a dense addend, if `has_addend`. A ReLU follows if `has_relu`. With `tf32`, float32 may be
// rounded for the tensor cores; sums are float32 in every case.
//
// The call's own generated kernel takes the first three operands, and computes the sums where the
// library declines them. Another, `epilogue`, takes them all, and does the rest in place. The
// parameters are the `own_parameters` of the first, those of the second, and the padding before
// each axis.
#pragma once

#include "cuda/algorithms.h"
#include "cuda/api/cublaslt.h"
#include "cuda/api/cudnn.h"
#include "cuda/generated.h"

namespace ferrule::cuda {

std::shared_ptr<Chooser> matmul_chooser(std::shared_ptr<const CublasLt> api, GpuPointer gpu);
std::shared_ptr<Chooser> conv_chooser(std::shared_ptr<const Cudnn> api, GpuPointer gpu);

// Is told, from any thread, when a library declines sums that are large enough to matter.
using Warn = std::function<void(const std::string& message)>;

// Loads generated kernels by their names, with the attribute `seed` if they draw random numbers.
// One that has a `library` stands behind the chooser of that name.
KernelLoader kernel_loader(std::shared_ptr<const Code> code,
                           std::map<std::string, std::shared_ptr<Chooser>> choosers, Warn warn);

}  // namespace ferrule::cuda
