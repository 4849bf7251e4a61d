#include "cpu/gemm/direct.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kMaxRows = 144;
constexpr int64_t kMinRows = 48;  // enough work to hide the prefetching of a panel
constexpr int64_t kStripeColumns = 256;
constexpr int64_t kRowsWorthOfLoading = 16;  // a cold weight costs as much as using it this often
constexpr int64_t kLongestSparsePass = 256;  // a step has several panels to keep in the cache
constexpr int64_t kColumnsWorthARow = 8;
constexpr int64_t kStreamedFloats = 16 << 10, kMinStreamedRows = 28;  // of a block's result

bool is_widened(const Problem& problem) {
  return size_of(problem.right.dtype()) < size_of(problem.kernel.right);
}

// The segments of a convolution overlap in memory, so their number does not count here. Each block
// widens the weights anew, which costs more than rows that overflow the cache.
int64_t rows_in_cache(const Problem& problem) {
  if (is_widened(problem)) return kMaxRows;
  const int64_t depth = std::max<int64_t>(plain_passes(problem)[0].depth, 1);
  return std::min<int64_t>(kMaxRows,
                           platform::l2_cache_bytes() / 2 / size_of(problem.kernel.left) / depth);
}

}  // namespace

Passes plain_passes(const Problem& problem) {
  return {problem.shape.segments, problem.shape.depth,
          problem.skips_zeros ? kLongestSparsePass : kLongestPass};
}

Direct::Direct(std::shared_ptr<const Problem> problem, Passes passes, int64_t tile_rows,
               int64_t max_rows)
    : problem_(std::move(problem)),
      shape_(problem_->shape),
      passes_(passes),
      weight_size_(size_of(problem_->right.dtype())),
      widens_(is_widened(*problem_)) {
  const int64_t width = problem_->right.width(), panels = shape_.groups * problem_->right.count();
  const int64_t cached = platform::l2_cache_bytes() / sizeof(float), columns = panels * width;
  const bool is_shallow = passes.count() == 1 || shape_.total_depth() <= kLongestPass;
  streams_rows_ = panels > 1 && is_shallow && shape_.batch == 1 &&
                  shape_.total_depth() * weight_size_ <= platform::l2_cache_bytes() / 2 / columns &&
                  shape_.rows > 2 * cached / columns;
  if (streams_rows_)
    max_rows = std::min(max_rows, std::max(kStreamedFloats / columns, kMinStreamedRows));
  blocking_ = {.matrices = shape_.batch,
               .rows = shape_.rows,
               .panels = panels,
               .passes = passes.count(),
               .tile_rows = tile_rows,
               .max_rows = round_up(std::min(max_rows, shape_.rows), tile_rows),
               .stripe = ceil_div(kStripeColumns, width),
               .span = problem_->skips_zeros ? problem_->routines.sparse.panels : 1,
               .work = product(std::array{shape_.batch, shape_.rows + kRowsWorthOfLoading, columns,
                                          shape_.segments, shape_.depth + 1}),
               .shares_rows = shape_.rows * kColumnsWorthARow > shape_.columns,
               .is_streaming = shape_.rows <= tile_rows};
  table_ = layout_.add<const void*>(blocking_.max_rows * shape_.segments);
  unpadded_ = layout_.add<const void*>(blocking_.max_rows);
  unpadded_places_ = layout_.add<int64_t>(blocking_.max_rows);
  of_epilogue_ = layout_.add<std::byte>(problem_->epilogue.scratch_bytes());
  widened_ = layout_.add<float>(widens_ ? passes[0].total_depth() * blocking_.span * width : 0);
}

Direct::Direct(std::shared_ptr<const Problem> problem, int threads)
    : Direct(problem, plain_passes(*problem), problem->kernel.tile_rows, rows_in_cache(*problem)) {
  blocking_.min_rows = widens_ ? kMaxRows : kMinRows;
  if (widens_ && shape_.rows <= kMaxRows) blocking_.shares_rows = false;
  reserve_sparse(blocking_.max_rows);
  widens_in_registers_ = widens_ && shape_.rows <= kMaxWidenedRows &&
                         problem_->right.width() == problem_->routines.panel_width;
  const int64_t parts = shape_.batch * blocking_.panels * ceil_div(shape_.rows, kMinRows);
  if (parts < threads && passes_.count() > 1 && problem_->kernel.sums == DType::kFloat32) {
    blocking_.loop = Blocking::Loop::kSplitDepth, blocking_.span = 1;
    ones_.assign(passes_.count(), 1);
  }
  blocking_.takes_stripes = ones_.empty() && !sparsity_ && !widens_ && shape_.groups == 1;
}

double Direct::cost(const Problem& problem) {
  const GemmShape& shape = problem.shape;
  return static_cast<double>(shape.batch) * shape.groups * shape.rows * shape.total_depth() *
         round_up(shape.columns, problem.routines.lanes) *
         problem.left->density(problem.kernel.tile_rows);
}

int64_t Direct::workspace_bytes() const {
  const int64_t sums = shape_.batch * shape_.rows * blocking_.panels * problem_->right.width();
  return problem_->right.workspace_bytes() + sums * ones_.size() * sizeof(float);
}

int64_t Direct::column_of(int64_t panel) const {
  const int64_t each = problem_->right.count(), width = problem_->right.width();
  return panel < each ? panel * width : panel / each * shape_.columns + panel % each * width;
}

int64_t Direct::group_of(int64_t panel) const {
  return shape_.groups == 1 ? 0 : panel / problem_->right.count();
}

const std::byte* Direct::weights_of(const Frame& frame, const GemmStep& step) const {
  const Panels& right = problem_->right;  // in which the groups' panels follow one another
  return right.at<std::byte>(frame, step.block.matrix, step.panel) +
         passes_[step.pass].panel_row * right.width() * weight_size_;
}

Prefetch Direct::prefetch_for(const Frame& frame, const GemmStep& step,
                              const GemmStep& next) const {
  if (streams_rows_) {
    const int64_t row = step.block.row + step.block.rows;
    const int64_t rows = std::min(step.block.rows, shape_.rows - row);
    if (rows == 0) return {};
    const Output output = problem_->epilogue.output(frame, row, 0, 0);
    if (output.row_stride != shape_.groups * shape_.columns) return {};
    // Every other panel takes a part of the addend, if there is one.
    const int64_t streams = output.addend ? 2 : 1, stream = step.panel % streams;
    const int64_t parts = (blocking_.panels + streams - 1 - stream) / streams;
    const bool is_rounded = stream == 0 ? output.rounds : output.addend_is_rounded;
    const int64_t bytes =
        rows * output.row_stride * (is_rounded ? sizeof(uint16_t) : sizeof(float)) / parts;
    const void* const start = stream == 0 ? output.data : output.addend;
    return {static_cast<const std::byte*>(start) + step.panel / streams * bytes, bytes};
  }
  if (next.block.rows == 0) return {};
  const int64_t weights = passes_[next.pass].total_depth() * problem_->right.width();
  return {weights_of(frame, next), weights * weight_size_};
}

RowTable Direct::table_of(const Worker& worker, RowBlock block) const {
  return {table_.in(worker.scratch), block.rows, block.rows,
          shape_.segments,           0,          problem_->left->padding()};
}

// Gives the places of the rows that are left, or null if that is all of them. The first pass must
// write every sum, and the last must finish it.
const int64_t* Direct::drop_padding(const Worker& worker, int64_t index, RowTable& table) const {
  if (table.padding == nullptr || index == 0 || index + 1 == passes_.count()) return nullptr;
  const Passes::Pass pass = passes_[index];
  if (pass.segments > 1 || !ones_.empty() || widens_in_registers_) return nullptr;
  const void** const pointers = unpadded_.in(worker.scratch);
  int64_t *const places = unpadded_places_.in(worker.scratch), count = 0;
  for (int64_t row = 0; row < table.rows; ++row) {
    pointers[count] = table.pointers[pass.segment * table.stride + row], places[count] = row;
    count += pointers[count] != table.padding;
  }
  table = {pointers, 0, count, shape_.segments, 0};
  return places;
}

RowTable Direct::terms_of(RowTable table, const GemmStep& step) const {
  const Passes::Pass pass = passes_[step.pass];
  return {table.pointers + pass.segment * table.stride,     table.stride, table.rows, pass.segments,
          group_of(step.panel) * shape_.depth + pass.start, table.padding};
}

PanelProduct Direct::sums_of(const Worker& worker, const GemmStep& step, RowTable table) const {
  const int64_t row = step.block.matrix * shape_.rows + step.block.row,
                column = column_of(step.panel);
  Output output = problem_->epilogue.output(worker.frame, row, column,
                                            column_of(step.panel + step.panels) - column);
  if (step.pass + 1 < passes_.count()) output = {output.data, output.row_stride, output.columns};
  return {.table = terms_of(table, step),
          .depth = passes_[step.pass].depth,
          .panel = weights_of(worker.frame, step),
          .panel_stride = problem_->right.width(),
          .resumes = step.pass > 0,
          .output = output};
}

PanelProduct Direct::product_of(const Worker& worker, const GemmStep& step, RowTable table) const {
  PanelProduct product = sums_of(worker, step, table);
  if (!widens_ || widens_in_registers_) return product;
  const int64_t count = passes_[step.pass].total_depth() * problem_->right.width();
  for (int64_t i = 0; i < step.panels; ++i) {
    widen(problem_->routines, problem_->right.dtype(),
          weights_of(worker.frame, {step.block, step.panel + i, step.pass}), count,
          widened_.in(worker.scratch) + i * count);
  }
  product.panel = widened_.in(worker.scratch);
  return product;
}

void Direct::load(const Worker& worker, RowBlock block, int64_t) const {
  problem_->left->locate(worker.frame.data[1], block, table_.in(worker.scratch));
  if (sparsity_) sparsity_->forget(worker.scratch);
}

void Direct::reserve_sparse(int64_t rows) {
  if (problem_->skips_zeros) sparsity_.emplace(*problem_, passes_, rows, layout_);
}

bool Direct::multiply_sparse(const Worker& worker, const GemmStep& step, const GemmStep& next,
                             RowTable table, const int64_t* places) const {
  const SparseForm& form = problem_->routines.sparse;
  const int64_t width = problem_->right.width();
  if (!sparsity_ || step.panels < form.panels || widens_in_registers_ ||
      (step.panel + step.panels) * width > shape_.columns) {
    return false;
  }
  const Passes::Pass pass = passes_[step.pass];
  const uint64_t* const masks = sparsity_->masks(worker.scratch, step.pass, terms_of(table, step));
  if (masks == nullptr) return false;

  SparseProduct sparse = {product_of(worker, step, table),
                          (widens_ ? pass.total_depth() : shape_.total_depth()) * width, masks,
                          sparsity_->held_sums(worker.scratch)};
  sparse.product.output.rows = places;
  for (int64_t i = 0; i < step.panels; ++i) {
    const int64_t coming = std::min(next.panel + i, blocking_.panels - 1);
    sparse.coming[i] = prefetch_for(worker.frame, {step.block, step.panel + i, step.pass},
                                    {next.block, coming, next.pass});
  }
  form.multiply(sparse);
  return true;
}

// Each panel's product is the last one's, moved along.
void Direct::multiply_stripe(const Worker& worker, const GemmStep& step, const GemmStep& next,
                             RowTable table, const int64_t* places) const {
  const int64_t width = problem_->right.width(), panel_bytes = problem_->right.panel_bytes();
  const int64_t pass_bytes = passes_[step.pass].total_depth() * width * weight_size_;
  const auto move = [](auto*& pointer, int64_t bytes) {
    pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(
        pointer ? reinterpret_cast<uintptr_t>(pointer) + bytes : 0);
  };
  PanelProduct product = sums_of(worker, step, table);
  Output& output = product.output;
  output.rows = places;
  for (int64_t panel = step.panel, columns = output.columns; columns > 0;
       ++panel, columns -= width) {
    output.columns = std::min(columns, width);
    product.prefetch =
        streams_rows_ || columns <= width
            ? prefetch_for(worker.frame, {step.block, panel, step.pass}, next)
            : Prefetch{static_cast<const std::byte*>(product.panel) + panel_bytes, pass_bytes};
    problem_->kernel.multiply(product);
    const int64_t bytes = width * weight_size_;
    move(product.panel, panel_bytes), move(output.data, bytes), move(output.bias, bytes);
    move(output.addend, bytes), move(output.slopes, bytes);
  }
}

void Direct::multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const {
  RowTable table = table_of(worker, step.block);
  const int64_t* const places = drop_padding(worker, step.pass, table);
  if (table.rows == 0) return;
  if (blocking_.takes_stripes) return multiply_stripe(worker, step, next, table, places);
  if (multiply_sparse(worker, step, next, table, places)) return;
  for_each_panel(step, next, [&](const GemmStep& one, const GemmStep& after) {
    PanelProduct product = product_of(worker, one, table);
    product.prefetch = prefetch_for(worker.frame, one, after), product.output.rows = places;
    if (!ones_.empty()) {
      const int64_t row = one.block.matrix * shape_.rows + one.block.row;
      product.resumes = false,
      product.output = partial_sums(worker.frame, row, one.panel, one.pass);
    }
    widens_in_registers_ ? problem_->routines.multiply_halves(problem_->right.dtype(), product)
                         : problem_->kernel.multiply(product);
  });
}

void Direct::finish(const Worker& worker, RowBlock block, int64_t first, int64_t end) const {
  if (problem_->epilogue.has_program()) run_program(worker, block, first, end);
}

void Direct::run_program(const Worker& worker, RowBlock block, int64_t first, int64_t end,
                         const Strip* sums) const {
  problem_->epilogue.finish(worker.frame, of_epilogue_.in(worker.scratch),
                            {block.matrix * shape_.rows + block.row, block.rows, column_of(first),
                             column_of(end) - column_of(first)},
                            sums);
}

// They are [row][panel][pass][width], so the passes of one row and panel are themselves a panel.
Output Direct::partial_sums(const Frame& frame, int64_t row, int64_t panel, int64_t pass) const {
  const int64_t width = problem_->right.width(),
                stride = blocking_.panels * passes_.count() * width;
  auto* const sums = reinterpret_cast<float*>(frame.workspace + problem_->right.workspace_bytes());
  return {sums + row * stride + (panel * passes_.count() + pass) * width, stride,
          column_of(panel + 1) - column_of(panel)};
}

// A product with ones adds the passes up in order, and so gives the sums that one thread would.
void Direct::complete(const Frame& frame) const {
  if (ones_.empty()) return;
  const void* const ones = ones_.data();
  for (int64_t row = 0; row < shape_.batch * shape_.rows; ++row) {
    for (int64_t panel = 0; panel < blocking_.panels; ++panel) {
      const Output sums = partial_sums(frame, row, panel, 0);
      problem_->kernel.multiply(
          {.table = {&ones, 1, 1, 1, 0},
           .depth = passes_.count(),
           .panel = sums.data,
           .panel_stride = problem_->right.width(),
           .output = problem_->epilogue.output(frame, row, column_of(panel), sums.columns)});
    }
  }
  finish_all(frame);
}

void Direct::finish_all(const Frame& frame) const {
  if (!problem_->epilogue.has_program()) return;
  const int64_t columns = shape_.groups * shape_.columns;
  frame.for_ranges(
      shape_.batch * shape_.rows, columns, [&](int64_t begin, int64_t end, int thread) {
        problem_->epilogue.finish(frame, frame.scratch(thread), {begin, end - begin, 0, columns});
      });
}

}  // namespace ferrule::cpu
