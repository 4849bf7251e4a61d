#include "cpu/product.h"

#include "cpu/gemm.h"
#include "cpu/paired/gemm.h"

namespace ferrule::cpu {

std::shared_ptr<const Product> plan_product(const Routines& routines, const GemmShape& shape,
                                            const Epilogue::Planned& epilogue, int threads,
                                            bool is_paired) {
  if (is_paired) return std::make_shared<PairedGemm>(routines, shape, epilogue, threads);
  return std::make_shared<Gemm>(routines, shape, epilogue, threads);
}

}  // namespace ferrule::cpu
