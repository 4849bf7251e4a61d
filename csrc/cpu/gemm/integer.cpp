#include "cpu/gemm/integer.h"

#include <cstring>

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kLeft, kLeftZero, kRightZero };

constexpr int64_t kBandRows = 64, kMaxRows = 256;
constexpr int64_t kQuad = 4, kQuadsForOneInExcess = 3, kRowsForOneSampled = 8;
constexpr double kCyclesToMove = 30, kCyclesToAdd = 1.6;  // a quad in excess, for each vector
constexpr int64_t kStepColumns = 64;         // a whole number of panels in any instruction set
constexpr int64_t kShallow = 128;            // up to this depth, a step is twice as wide
constexpr int64_t kTermsPerFloat = 6;        // in the time of one float32 multiply-add
constexpr int64_t kDepthWorthAResult = 256;  // its epilogue costs as much as a sum this long
constexpr int64_t kRowsWorthOfLoading = 64;  // a cold weight costs as much as using it this often
constexpr int64_t kWeightsWorthAResultByte = 4;  // that another core has written

}  // namespace

IntegerProduct::IntegerProduct(std::shared_ptr<const Problem> problem, const Signature& signature,
                               bool is_symmetric)
    : problem_(std::move(problem)),
      shape_(problem_->shape),
      kernel_(problem_->kernel),
      light_(shape_.total_depth() < INT32_MAX ? kernel_.light : nullptr),
      is_symmetric_(is_symmetric),
      depth_(round_up(shape_.total_depth(), kernel_.depth_unit)),
      row_stride_(staggered<uint8_t>(depth_)),
      band_rows_(round_up(kBandRows, kernel_.tile_rows)),
      step_columns_(kStepColumns * (shape_.total_depth() <= kShallow ? 2 : 1)) {
  const Layout &left_zero = signature.operands[kLeftZero],
               &right_zero = signature.operands[kRightZero];
  const int batch_rank = right_zero.rank() - 1;
  batch_zeros_ =
      StridedIterator(std::span(signature.operands).subspan(kLeftZero, 2), 0, batch_rank);
  row_zeros_ = StridedIterator(left_zero, batch_rank, left_zero.rank());
  column_zero_step_ = right_zero.strides.back();
  left_flip_ = flip_to_unsigned(left_zero.dtype), right_flip_ = flip_to_signed(right_zero.dtype);
  rows_share_zero_ = !left_zero.varies(batch_rank);

  const int64_t matrices = shape_.batch * shape_.groups, tile_rows = kernel_.tile_rows;
  const int64_t packed_stride = kernel_.pack_left ? row_stride_ * kernel_.left_bytes : 0;
  const int64_t fitting = platform::l2_cache_bytes() / 2 / (row_stride_ + packed_stride);
  const int64_t rows = std::min(std::clamp(fitting, band_rows_, kMaxRows) / tile_rows * tile_rows,
                                round_up(shape_.rows, tile_rows));
  const int64_t result_bytes = shape_.rows * size_of(signature.operands[kResult].dtype);
  blocking_ = {.matrices = matrices,
               .rows = shape_.rows,
               .panels = ceil_div(shape_.columns, step_columns_),
               .tile_rows = tile_rows,
               .max_rows = rows,
               .work = product(std::array{matrices, shape_.rows + kRowsWorthOfLoading,
                                          shape_.columns, depth_ + kDepthWorthAResult}) /
                       kTermsPerFloat,
               .shares_rows =
                   shape_.rows > 3 * tile_rows && result_bytes * kWeightsWorthAResultByte >= depth_,
               .loop = Blocking::Loop::kKeepBlock};
  rows_ = layout_.add<uint8_t>(rows * row_stride_);
  packed_ = kernel_.pack_left ? layout_.add<uint8_t>(rows * packed_stride) : rows_;
  lightened_ = layout_.add<Lightened>(1);
  excess_ = layout_.add<ExcessQuad>(light_ ? most_excess(rows) + 1 : 0);
  pointers_ = layout_.add<const void*>(rows);
  zeros_ = layout_.add<uint32_t>(rows), row_sums_ = layout_.add<uint32_t>(rows);
  for (auto* array : {&starts_, &column_sums_, &column_zeros_})
    *array = layout_.add<uint32_t>(step_columns_);
  sums_ = layout_.add<uint32_t>(band_rows_ * step_columns_);
  of_epilogue_ = layout_.add<std::byte>(problem_->epilogue.scratch_bytes());
}

// What lies beyond a row's depth is left as it is, since it meets only zeros.
void IntegerProduct::load(const Worker& worker, RowBlock block, int64_t) const {
  const uint8_t* const zeros = worker.frame.operand<uint8_t>(kLeftZero) +
                               batch_zeros_.offsets(block.matrix / shape_.groups)[0];
  uint32_t zero = *zeros ^ left_flip_;
  uint8_t* const rows = rows_.in(worker.scratch);
  const auto gather = [&, fill = zero] {
    problem_->left->gather(worker.frame.operand<uint8_t>(kLeft), block, fill, rows, row_stride_);
  };
  gather();
  const int64_t depth = shape_.total_depth();
  const int64_t rows_with_zeros = rows_share_zero_ && is_symmetric_ ? 1 : block.rows;
  for (int64_t r = 0; r < rows_with_zeros; ++r) {
    if (!rows_share_zero_) zero = zeros[row_zeros_.offsets(block.row + r)[0]] ^ left_flip_;
    zeros_.in(worker.scratch)[r] = zero - kernel_.left_offset;
    if (is_symmetric_) continue;
    row_sums_.in(worker.scratch)[r] = problem_->routines.sum_bytes(rows + r * row_stride_, depth) -
                                      zero * static_cast<uint32_t>(depth);
  }
  const uint8_t base = base_of(rows, block.rows);
  auto& [form, excess] =
      *lightened_.in(worker.scratch) = {quickest_form(rows, block.rows, base), 0};
  if (form) {
    const int64_t most = most_excess(block.rows);
    excess = form->lighten(rows, row_stride_, block.rows, depth_, base, excess_.in(worker.scratch),
                           most);
    if (excess > most) form = nullptr, excess = 0, gather();  // the sample has misled
  }
  for (int64_t r = 0; form && r < rows_with_zeros; ++r) zeros_.in(worker.scratch)[r] -= base;
  if (!form && kernel_.pack_left) {
    const void** const pointers = pointers_.in(worker.scratch);
    for (int64_t r = 0; r < block.rows; ++r) pointers[r] = rows + r * row_stride_;
    kernel_.pack_left({pointers, block.rows, depth_, packed_.in(worker.scratch),
                       row_stride_ * kernel_.left_bytes});
  }
}

int64_t IntegerProduct::most_excess(int64_t rows) const {
  return rows * (depth_ / kQuad) / kQuadsForOneInExcess;
}

uint8_t IntegerProduct::base_of(const uint8_t* rows, int64_t count) const {
  if (!light_) return 0;
  const int64_t samples = ceil_div(count, kRowsForOneSampled);
  return light_->find_base(rows, count / samples * row_stride_, samples, shape_.total_depth());
}

const LightProducts::Form* IntegerProduct::quickest_form(const uint8_t* rows, int64_t count,
                                                         uint8_t base) const {
  if (!light_) return nullptr;
  const int64_t samples = ceil_div(count, kRowsForOneSampled), quads = samples * depth_ / kQuad;
  const double vectors = ceil_div(shape_.columns, light_->lanes);
  const LightProducts::Form* quickest = nullptr;
  double least = quads * vectors * light_->plain_cycles;
  for (const LightProducts::Form& form : light_->forms) {
    int64_t excess = 0;
    for (int64_t i = 0; i < samples; ++i)
      excess +=
          form.guess_excess(rows + (2 * i + 1) * count / (2 * samples) * row_stride_, depth_, base);
    const double cycles =
        quads * vectors * form.cycles + excess * (kCyclesToMove + kCyclesToAdd * vectors);
    if (cycles >= least || excess > most_excess(samples)) break;
    least = cycles, quickest = &form;
  }
  return quickest;
}

void IntegerProduct::load_columns(const Worker& worker, const GemmStep& step,
                                  int64_t columns) const {
  const int64_t width = kernel_.panel_width, first = step.panel * step_columns_;
  uint32_t *const sums = column_sums_.in(worker.scratch), *const starts =
                                                              starts_.in(worker.scratch);
  for (int64_t column = 0; column < columns; column += width) {
    const auto* panel =
        problem_->right.at<int8_t>(worker.frame, step.block.matrix, (first + column) / width);
    std::memcpy(sums + column, panel + depth_ * width, width * sizeof *sums);
  }
  std::fill_n(starts, round_up(columns, width), 0);
  if (rows_share_zero_)
    problem_->routines.subtract_outer(zeros_.in(worker.scratch), 1, sums, columns, starts, 0);
  if (is_symmetric_) return;
  const auto [batch, group] = std::div(step.block.matrix, shape_.groups);
  const uint8_t* const zeros =
      worker.frame.operand<uint8_t>(kRightZero) + batch_zeros_.offsets(batch)[1];
  for (int64_t i = 0; i < columns; ++i) {
    const int64_t at = (group * shape_.columns + first + i) * column_zero_step_;
    column_zeros_.in(worker.scratch)[i] = static_cast<int8_t>(zeros[at] ^ right_flip_);
  }
}

void IntegerProduct::multiply(const Worker& worker, const GemmStep& step,
                              const GemmStep& next) const {
  const RowBlock block = step.block;
  const int64_t width = kernel_.panel_width, panel_bytes = problem_->right.panel_bytes();
  const int64_t column = step.panel * step_columns_;
  const int64_t columns = std::min(step_columns_, shape_.columns - column);
  load_columns(worker, step, columns);
  const auto panels_of = [&](const GemmStep& of) {
    return problem_->right.at<int8_t>(worker.frame, of.block.matrix,
                                      of.panel * step_columns_ / width);
  };
  const int8_t *const panels = panels_of(step), *ahead = panels_of(next);
  const int64_t ahead_bytes =
      next.block.rows == 0 || ahead == panels
          ? 0
          : round_up(panel_bytes / ceil_div(block.rows, band_rows_), kAlignment);
  const auto [form, excess_count] = *lightened_.in(worker.scratch);
  std::span<const ExcessQuad> excess(excess_.in(worker.scratch), excess_count);
  const uint8_t* const left = (form ? rows_ : packed_).in(worker.scratch);
  const int64_t stride = row_stride_ * (form ? 1 : kernel_.left_bytes);
  const auto [batch, group] = std::div(block.matrix, shape_.groups);
  uint32_t* const sums = sums_.in(worker.scratch);
  const Strip of_sums = {reinterpret_cast<std::byte*>(sums), step_columns_, 1};

  PanelProduct product = {.depth = depth_,
                          .panel = panels,
                          .panel_stride = width,
                          .output = {sums, step_columns_, width}};
  const MicrokernelScope scope(kernel_);
  for (int64_t row = 0; row < block.rows; row += band_rows_) {
    const int64_t rows = std::min(band_rows_, block.rows - row);
    product.packed = {left + row * stride, stride, rows};
    const Region region = {batch * shape_.rows + block.row + row, rows,
                           group * shape_.columns + column, columns};
    for (int64_t i = 0; i * width < columns; ++i, ahead += ahead_bytes) {
      product.panel = panels + i * panel_bytes, product.prefetch = {ahead, ahead_bytes};
      product.output.data = sums + i * width,
      product.output.bias = starts_.in(worker.scratch) + i * width;
      (form ? form->multiply : kernel_.multiply)(product);
    }
    const int64_t own =
        std::ranges::lower_bound(excess, row + rows, {}, &ExcessQuad::row) - excess.begin();
    if (own > 0) {
      light_->add_excess({.depth = depth_,
                          .panel = panels,
                          .panel_stride = width,
                          .output = {sums, step_columns_, columns}},
                         panel_bytes, excess.data(), own, row);
    }
    excess = excess.subspan(own);
    const auto subtract = [&](ScratchArray<uint32_t> of_rows, ScratchArray<uint32_t> of_columns) {
      problem_->routines.subtract_outer(of_rows.in(worker.scratch) + row, rows,
                                        of_columns.in(worker.scratch), columns, sums,
                                        step_columns_);
    };
    if (!rows_share_zero_) subtract(zeros_, column_sums_);
    if (!is_symmetric_) subtract(row_sums_, column_zeros_);
    problem_->epilogue.finish(worker.frame, of_epilogue_.in(worker.scratch), region, &of_sums);
  }
}

}  // namespace ferrule::cpu
