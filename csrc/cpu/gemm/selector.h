// The one place that chooses how a product is computed. When a model is loaded it picks the
// microkernels, and packs constant weights for them. For each shape it then picks the method that
// should be quickest. Neither choice depends on the number of threads.
#pragma once

#include "cpu/gemm/guarded.h"
#include "cpu/gemm/quantized.h"
#include "cpu/gemm/rounded.h"
#include "cpu/gemm/winograd.h"

namespace ferrule::cpu {

// The right matrix is [matrices..., segments, depth, columns]. Attributes, besides an Epilogue's:
//   weights     the right matrix if it is constant, or else the operand before the epilogue's is.
//               Beside floats, it may be float16 or bfloat16.
//   doubles     whether all is in float64
//   chooses     whether that operand instead says which constant matrix each product takes. It is
//               dense int64, and is trusted to be in range.
//   rounds      for constant floats, whether both operands may be rounded to bfloat16. With a
//               microkernel for that, the left one, the result and the addend may be stored so.
//   skips_zeros for constant floats, whether they are finite and many of their inputs may be 0
//   window      for a convolution with constant weights, its shape; and its `strides` and
//   `dilations` max_weight  for 8-bit integers, how far the right ones can be from their type's
//   middle symmetric   with that, whether their zero points are that middle; see IntegerProduct
//   bits        for floats times quantised `weights` [1, words, columns]; see QuantizedWeights.
//               `rounds` then says whether the floats may be rounded to 8 bits.
class Selector {
 public:
  Selector(Loader& loader, const Attributes& attributes);

  // The plain right matrix.
  const Layout& right(const Signature& signature) const;

  // `matrices` are what the right matrix's leading axes broadcast to.
  std::shared_ptr<const Problem> pose(const Signature& signature, const GemmShape& shape,
                                      std::unique_ptr<const LeftMatrix> left,
                                      const Dims& matrices) const;

  struct Choice {
    std::unique_ptr<const Method> method;
    double cost;  // in float32 multiply-adds on one thread
  };

  // Of the methods whose rows are the product's own, and that can so compute a few at a time.
  Choice by_rows(const std::shared_ptr<const Problem>& problem, const Signature& signature,
                 int threads) const;

  // Winograd's method, if it applies and costs less than `rival`.
  std::optional<Choice> by_tiles(const std::shared_ptr<const Problem>& problem,
                                 const Signature& signature, const Window& window,
                                 double rival) const;

 private:
  void load_floats(Loader& loader, const Attributes& attributes);
  void load_quantized(Loader& loader, const Attributes& attributes);

  const Routines& routines_;
  const Epilogue epilogue_;
  const std::shared_ptr<Weights> weights_;
  const Microkernel* kernel_;
  bool is_symmetric_, chooses_, skips_zeros_ = false;
  PanelFormat format_ = {};
  Memory panels_, integer_winograd_;
  std::shared_ptr<const GuardedWeights> guarded_;
  std::vector<Winograd::Loaded> winograd_;
  std::optional<QuantizedWeights> quantized_;
};

}  // namespace ferrule::cpu
