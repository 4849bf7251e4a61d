#include "cpu/gemm/sparsity.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kUnmarked = -1;

}  // namespace

Sparsity::Sparsity(const Problem& problem, const Passes& passes, int64_t rows,
                   ScratchLayout& layout)
    : form_(problem.routines.sparse),
      passes_(passes),
      unpadded_(problem.left->density(problem.kernel.tile_rows)) {
  const int64_t chunks = passes[0].segments * ceil_div(passes[0].depth, form_.chunk_depth);
  fixed_cost_ = form_.chunk_cost * chunks / passes[0].total_depth();
  masks_in_pass_ = rows * chunks;
  nonzeros_ = layout.add<int64_t>(passes.count());
  masks_ = layout.add<uint64_t>(passes.count() * masks_in_pass_);
  held_ = layout.add<float>(rows * form_.panels * problem.right.width());
}

void Sparsity::forget(std::byte* scratch) const {
  std::fill_n(nonzeros_.in(scratch), passes_.count(), kUnmarked);
}

const uint64_t* Sparsity::masks(std::byte* scratch, int64_t pass, const RowTable& terms) const {
  uint64_t* const masks = masks_.in(scratch) + pass * masks_in_pass_;
  int64_t& nonzeros = nonzeros_.in(scratch)[pass];
  if (nonzeros == kUnmarked) nonzeros = form_.mark_nonzeros(terms, passes_[pass].depth, masks);
  const double most = break_even(terms.padding ? 1 : 1 / unpadded_);
  return nonzeros <= most * terms.rows * passes_[pass].total_depth() ? masks : nullptr;
}

}  // namespace ferrule::cpu
