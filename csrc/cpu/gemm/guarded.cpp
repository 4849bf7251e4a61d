#include "cpu/gemm/guarded.h"

#include "cpu/gemm/error_bound.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kMaxRows = 160;
constexpr int64_t kHeldCaches = 2;    // times the L2 cache, for all the passes of a block
constexpr double kSortingCost = 1.5;  // since rows that go both ways read both forms of the weights
constexpr double kJoinCost = 40;      // of copying an element, where a pass has several segments

int64_t pass_depth(const GemmShape& shape, const Microkernel& kernel) {
  return round_up(guarded_passes(shape.segments, shape.depth, kernel)[0].total_depth(),
                  kernel.depth_unit);
}

int64_t row_bytes(const GemmShape& shape, const Microkernel& kernel) {
  return staggered<uint8_t>(pass_depth(shape, kernel) * kernel.left_bytes + kAlignment);
}

}  // namespace

double Guarded::cost(const GemmShape& shape, const Microkernel& kernel) {
  const Microkernel::Guard& guard = *kernel.guard;
  const Passes passes = guarded_passes(shape.segments, shape.depth, kernel);
  const double left_cost = guard.left_cost + (passes[0].segments > 1 ? kJoinCost : 0);
  const double rows = round_up(shape.rows, guard.row_unit);
  const double columns = round_up(shape.columns, std::max(guard.row_unit, kFloatsPerLine));
  const double depth = round_up(shape.total_depth(), kernel.depth_unit);
  return depth *
             (rows * columns * guard.product_cost + rows * left_cost + columns * guard.right_cost) +
         passes.count() * (rows * columns * guard.sum_cost + guard.pass_cost);
}

Guarded::Guarded(std::shared_ptr<const Problem> problem, const GuardedWeights& loaded)
    : Direct(problem, guarded_passes(problem->shape.segments, problem->shape.depth, *loaded.kernel),
             loaded.kernel->tile_rows,
             std::min(kMaxRows, platform::l2_cache_bytes() * 4 / 5 /
                                    row_bytes(problem->shape, *loaded.kernel))),
      loaded_(loaded),
      kernel_(*loaded.kernel),
      row_bytes_(row_bytes(shape_, kernel_)) {
  reserve_sparse(blocking_.max_rows);
  const double share = cost(shape_, kernel_) / Direct::cost(*problem_);
  if (sparsity_) sparse_below_ = sparsity_->break_even(std::min(kSortingCost * share, 1.0));
  const int64_t rows = blocking_.max_rows, depth = pass_depth(shape_, kernel_);
  // If passes are short, a round for each would take the result through the cache too often.
  const bool holds_all =
      kernel_.guard->longest_pass < kLongestPass &&
      passes_.count() * rows * row_bytes_ <= kHeldCaches * platform::l2_cache_bytes();
  blocking_.loop = holds_all ? Blocking::Loop::kKeepBlock : Blocking::Loop::kLoadEachPass;
  for (int64_t pass = 0; pass < (holds_all ? passes_.count() : 1); ++pass) {
    sorted_.push_back({layout_.add<int64_t>(1), layout_.add<int64_t>(rows),
                       layout_.add<const void*>(rows * shape_.segments),
                       layout_.add<uint8_t>(rows * row_bytes_)});
  }
  state_ = layout_.add<State>(1);
  joined_ = layout_.add<float>(passes_[0].segments > 1 ? rows * depth : 0);
  rows_ = layout_.add<const void*>(rows);
  is_offered_ = layout_.add<bool>(rows);
  is_admitted_ = layout_.add<bool>(rows);
  for (auto& panel : packed_panels_)
    panel = layout_.add<uint8_t>(depth * kernel_.panel_width * kernel_.right_bytes);
}

void Guarded::load(const Worker& worker, RowBlock block, int64_t pass) const {
  Direct::load(worker, block, pass);
  *state_.in(worker.scratch) = {};
  for (size_t i = 0; i < sorted_.size(); ++i) load_pass(worker, block, pass + i);
}

// Lists the rows that are not too sparse, each with its terms of a pass side by side, and marks
// them in `is_offered_`. Gives their number.
int64_t Guarded::offer_rows(const Worker& worker, RowTable table, int64_t index) const {
  const Passes::Pass pass = passes_[index];
  const auto terms_of = [&](int64_t segment, int64_t row) {
    return static_cast<const float*>(
               table.pointers[(pass.segment + segment) * table.stride + row]) +
           pass.start;
  };
  // A row with fewer inputs that are not 0 would be quicker without them, or would hardly be
  // admitted.
  const double spread = loaded_.summaries[index].min_spread / kNormalSpread;
  const double fewest = std::max(sparse_below_ * pass.total_depth(), spread * spread);
  const auto is_sparse = [&](int64_t row) {
    int64_t found = 0;
    for (int64_t s = 0; s < pass.segments; ++s)
      found += problem_->routines.sparse.count_nonzeros(terms_of(s, row), pass.depth);
    return found < fewest;
  };
  int64_t offered = 0;
  const bool admits_any = loaded_.summaries[index].min_spread < pass.total_depth();
  for (int64_t r = 0; r < table.rows; ++r) {
    if (!(is_offered_.in(worker.scratch)[r] = admits_any && (sparse_below_ <= 0 || !is_sparse(r))))
      continue;
    float* const joined = joined_.in(worker.scratch) + offered * pass.total_depth();
    rows_.in(worker.scratch)[offered++] = pass.segments == 1 ? terms_of(0, r) : joined;
    for (int64_t s = 0; pass.segments > 1 && s < pass.segments; ++s)
      std::copy_n(terms_of(s, r), pass.depth, joined + s * pass.depth);
  }
  return offered;
}

void Guarded::load_pass(const Worker& worker, RowBlock block, int64_t index) const {
  const Sorted& own = sorted(index);
  const RowTable table = table_of(worker, block);
  const Passes::Pass pass = passes_[index];
  const auto segment_of = [&](int64_t segment, int64_t row) {
    return table.pointers[(pass.segment + segment) * table.stride + row];
  };
  const int64_t offered = offer_rows(worker, table, index);
  bool* verdict = is_admitted_.in(worker.scratch);
  kernel_.pack_left({rows_.in(worker.scratch), offered, pass.total_depth(),
                     own.packed.in(worker.scratch), row_bytes_, &loaded_.summaries[index],
                     verdict});

  const int64_t admitted = std::count(verdict, verdict + offered, true);
  *own.admitted.in(worker.scratch) = admitted;
  int64_t* const places = own.places.in(worker.scratch);
  for (int64_t r = 0, quick = 0; r < block.rows; ++r) {
    const bool is_admitted = is_offered_.in(worker.scratch)[r] && *verdict++;
    const int64_t plain = r - quick;
    places[is_admitted ? quick++ : admitted + plain] = r;
    for (int64_t s = 0; !is_admitted && s < pass.segments; ++s)
      own.rejected.in(worker.scratch)[(pass.segment + s) * block.rows + plain] = segment_of(s, r);
  }
}

Prefetch Guarded::kept_for(const GemmStep& step) const {
  if (step.block.rows == 0 || !loaded_.kept) return {};
  return {loaded_.kept.get() + (step.panel * passes_.count() + step.pass) * loaded_.kept_bytes,
          loaded_.kept_bytes};
}

Prefetch Guarded::leveled_for(const GemmStep& step) const {
  if (step.block.rows == 0) return {};
  const Passes::Pass pass = passes_[step.pass];
  const int64_t row_bytes = kernel_.panel_width * sizeof(float);
  return {loaded_.leveled.get() + (step.panel * shape_.total_depth() + pass.panel_row) * row_bytes,
          pass.total_depth() * row_bytes};
}

std::span<const std::byte> Guarded::weights() const {
  if (loaded_.leveled) return {};
  if (!kernel_.round_right) return Direct::weights();
  return {loaded_.kept.get(),
          static_cast<size_t>(blocking_.panels * passes_.count() * loaded_.kept_bytes)};
}

PanelPacking Guarded::packing_of(const Worker& worker, const GemmStep& step, int buffer) const {
  if (step.block.rows == 0) return {};
  return {weights_of(worker.frame, step), problem_->right.width(), passes_[step.pass].total_depth(),
          column_of(step.panel + 1) - column_of(step.panel),
          packed_panels_[buffer].in(worker.scratch)};
}

void Guarded::multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const {
  const Sorted& own = sorted(step.pass);
  const int64_t admitted = *own.admitted.in(worker.scratch);
  RowTable left = table_of(worker, step.block);
  left.pointers = own.rejected.in(worker.scratch), left.rows -= admitted;
  if (admitted == 0) return Direct::multiply(worker, step, next);
  if (left.rows > 0 &&
      multiply_sparse(worker, step, next, left, own.places.in(worker.scratch) + admitted))
    left.rows = 0;
  for_each_panel(step, next, [&](const GemmStep& one, const GemmStep& after) {
    multiply_panel(worker, one, after, left);
  });
}

// The admitted rows, and those of the others that are `left`.
void Guarded::multiply_panel(const Worker& worker, const GemmStep& step, const GemmStep& next,
                             RowTable left) const {
  State& state = *state_.in(worker.scratch);
  const Sorted& own = sorted(step.pass);
  const int64_t admitted = *own.admitted.in(worker.scratch);
  const int64_t* const places = own.places.in(worker.scratch);
  const bool reads_floats = left.rows > 0 || !(kernel_.round_right || loaded_.leveled);
  PanelProduct product =
      reads_floats ? product_of(worker, step, left) : sums_of(worker, step, left);

  // Each microkernel prefetches its share of the next panel.
  const Prefetch whole = prefetch_for(worker.frame, step, next);
  const int64_t share = whole.bytes * admitted / (admitted + left.rows);
  if (left.rows > 0) {
    product.output.rows = places + admitted;
    product.prefetch = {static_cast<const std::byte*>(whole.start) + share, whole.bytes - share};
    problem_->kernel.multiply(product);
  }
  product.packed = {own.packed.in(worker.scratch), row_bytes_, admitted};
  product.depth *= product.table.segments;
  product.output.rows = admitted < step.block.rows ? places : nullptr;
  product.prefetch = {whole.start, share};
  product.kept = kept_for(step).start;
  if (kernel_.round_right) return multiply_rounded(worker, step, next, product);
  if (loaded_.leveled) {
    product.panel = leveled_for(step).start;
    product.scales = loaded_.scales.data() + column_of(step.panel);
    if (!streams_rows_) product.prefetch = leveled_for(next);
  }
  if (kernel_.pack_right) {
    PanelPacking packing = packing_of(worker, step, state.buffer);
    packing.panel = product.panel;  // which may have been widened
    if (state.packed_panel != packing.panel) kernel_.pack_right(packing);
    product.panel = packing.packed;
    if (kernel_.packs_ahead && !widens_) product.next = packing_of(worker, next, state.buffer ^= 1);
    state.packed_panel = product.next.panel;
  }
  const MicrokernelScope scope(kernel_);
  kernel_.multiply(product);
}

// The plain weights are needed next only if some row is rejected there. The microkernel then takes
// its rows in two parts, to prefetch both forms.
void Guarded::multiply_rounded(const Worker& worker, const GemmStep& step, const GemmStep& next,
                               PanelProduct product) const {
  const Sorted& own = sorted(step.pass);
  const int64_t rows = product.packed.rows;
  const int64_t some = rows * 2 / 3 / kernel_.tile_rows * kernel_.tile_rows;
  product.panel = weights_of(worker.frame, step), product.panel_type = problem_->right.dtype();
  if (streams_rows_) return kernel_.multiply(product);
  if (some > 0 && sparse_below_ <= 0 &&
      *sorted(next.pass).admitted.in(worker.scratch) < step.block.rows) {
    product.packed.rows = some, product.output.rows = own.places.in(worker.scratch);
    kernel_.multiply(product);
    product.packed = {product.packed.data + some * row_bytes_, row_bytes_, rows - some};
    product.output.rows += some;
  }
  product.prefetch = kept_for(next);
  kernel_.multiply(product);
}

}  // namespace ferrule::cpu
