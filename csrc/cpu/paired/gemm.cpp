#include "cpu/paired/gemm.h"

#include "cpu/gemm.h"
#include "cpu/scratch.h"
#include "cpu/sharing.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLongestPass = 1024;
constexpr int64_t kBlockFloats = 112 << 10;  // of balanced rows: about half the L2 cache
constexpr int64_t kFewestRows = 70, kMostRows = 147;
constexpr int64_t kStripePanels = 6;  // finished together, while they are in the cache

// In floats: the weights that the L2 cache keeps, the rows that it does not, and the result of a
// block of those.
constexpr int64_t kCachedWeights = 128 << 10, kUncachedRows = 768 << 10, kStreamedResult = 16 << 10;
constexpr int64_t kFewestStreamedRows = 28;

// In multiply-adds: a term, and balancing an element.
constexpr double kTermCost = 0.75, kBalancingCost = 40;

Stream part_of(Stream whole, int64_t first, int64_t end, int64_t parts) {
  return {whole.start + whole.floats * first / parts,
          ceil_div(whole.floats * (end - first), parts)};
}

}  // namespace

PairedGemm::PairedGemm(const Routines& routines, GemmShape shape, Epilogue::Planned epilogue,
                       int threads)
    : routines_(*routines.paired),
      shape_(shape),
      epilogue_(std::move(epilogue)),
      layout_(shape.segments * shape.depth, shape.columns),
      pass_depth_(round_up(even_part(layout_.depth(), kLongestPass), 2)),
      row_stride_(staggered(layout_.depth())),
      streams_rows_(layout_.depth() * shape.columns <= kCachedWeights &&
                    shape.rows >= kUncachedRows / (shape.columns + shape.depth)) {
  plan_tasks(threads);
}

double PairedGemm::cost() const {
  return static_cast<double>(shape_.rows) * layout_.depth() *
         (round_up(shape_.columns, kFloatsPerLine) * kTermCost + kBalancingCost);
}

void PairedGemm::plan_tasks(int threads) {
  const int64_t tiles = ceil_div(shape_.rows, kPairedRows), panels = layout_.panels();
  const int64_t most_rows =
      streams_rows_ ? std::clamp(kStreamedResult / shape_.columns, kFewestStreamedRows, kMostRows)
                    : std::clamp(kBlockFloats / layout_.depth(), kFewestRows, kMostRows);
  const int64_t most_tiles = std::min(most_rows / kPairedRows, tiles);
  most_rows_ = most_tiles * kPairedRows, blocks_ = ceil_div(tiles, most_tiles);
  const Sharing sharing =
      plan_sharing(shape_.rows, panels * kPairedWidth, layout_.depth(), threads);
  threads_ = sharing.threads;
  if (threads_ == 1) return;
  if (blocks_ > 1 || shares_rows(shape_)) blocks_ = std::min(round_up(blocks_, threads_), tiles);
  panel_ranges_ = ceil_div(sharing.tasks, blocks_);
  if (blocks_ == 1) panel_ranges_ = round_up(panel_ranges_, threads_);
  panel_ranges_ = std::min(panel_ranges_, panels);
}

// By the thread that comes to this panel.
bool PairedGemm::is_unwanted(int64_t panel) const {
  if (blocks_ == 1) return ends_share(panel, layout_.panels(), threads_);
  return blocks_ <= threads_ && panel == layout_.panels();
}

PairedGemm::Scratch PairedGemm::carve(std::byte* start) const {
  Carver memory(start);
  return {memory.take<const float*>(most_rows_ * shape_.segments),
          memory.take<float>(most_rows_ * row_stride_), memory.take<RowBalance>(most_rows_),
          memory.take<std::byte>(epilogue_.scratch_bytes()), memory.bytes()};
}

void PairedGemm::run(const Frame& frame, const GemmOperands& operands) const {
  const int64_t tiles = ceil_div(shape_.rows, kPairedRows), panels = layout_.panels();
  const auto start = [&](int64_t block) {
    return std::min(tiles * block / blocks_ * kPairedRows, shape_.rows);
  };
  std::vector<Block> held(threads_);
  parallel_for(threads_, blocks_ * panel_ranges_, [&](int64_t task, int thread) {
    const Scratch scratch = carve(frame.scratch(thread));
    const int64_t block = task / panel_ranges_, range = task % panel_ranges_, row = start(block);
    if (Block& own = held[thread]; own.row != row) {
      own = balance(operands, row, start(block + 1) - row, scratch);
      if (streams_rows_) own.coming = after(frame, own, scratch);
    }
    multiply(frame, operands.panels(0), held[thread], panels * range / panel_ranges_,
             panels * (range + 1) / panel_ranges_, scratch);
  });
}

void PairedGemm::run_rows(const Frame& frame, const GemmOperands& operands, int64_t row,
                          int64_t rows, std::byte* memory) const {
  const Scratch scratch = carve(memory);
  const int64_t most = round_up(even_part(rows, most_rows_), kPairedRows);
  for (int64_t done = 0; done < rows; done += most) {
    const Block block = balance(operands, row + done, std::min(most, rows - done), scratch);
    multiply(frame, operands.panels(0), block, 0, layout_.panels(), scratch);
  }
}

PairedGemm::Block PairedGemm::balance(const GemmOperands& operands, int64_t row, int64_t rows,
                                      const Scratch& scratch) const {
  const int64_t offset = operands.rows(0, row, rows, scratch.table);
  const RowTable table = {scratch.table, rows, rows, shape_.segments, offset};
  return {row, rows,
          routines_.balance_rows(table, shape_.depth, operands.panels(0), scratch.rows, row_stride_,
                                 scratch.balances)};
}

// The next block's part of the result, and that of the addend or else of the left matrix. Rows with
// gaps between them are left out.
PairedGemm::Streams PairedGemm::after(const Frame& frame, const Block& block,
                                      const Scratch& scratch) const {
  Streams coming = {};
  const int64_t row = block.row + block.rows, rows = std::min(block.rows, shape_.rows - row);
  if (rows == 0) return coming;
  const Output output = epilogue_.output(frame, row, 0, shape_.columns);
  if (output.row_stride == shape_.columns) coming[0] = {output.data, rows * shape_.columns};
  const float *first = scratch.table[0], *last = scratch.table[block.rows - 1];
  if (output.addend != nullptr) {
    coming[1] = {output.addend, rows * shape_.columns};
  } else if (shape_.segments == 1 && last == first + (block.rows - 1) * shape_.depth) {
    coming[1] = {last + shape_.depth, rows * shape_.depth};
  }
  return coming;
}

void PairedGemm::multiply(const Frame& frame, const float* weights, const Block& block,
                          int64_t first_panel, int64_t end_panel, const Scratch& scratch) const {
  const int64_t depth = layout_.depth(), stripe = even_part(end_panel - first_panel, kStripePanels);
  const auto column_of = [&](int64_t panel) {
    return std::min(panel * kPairedWidth, shape_.columns);
  };
  const auto part = [&](int64_t panel, int64_t k) {
    return weights + layout_.start_of(panel % layout_.panels()) + k * kPairedWidth;
  };
  for (int64_t first = first_panel; first < end_panel; first += stripe) {
    const int64_t end = std::min(first + stripe, end_panel);
    for (int64_t k = 0; k < depth; k += pass_depth_) {
      const bool is_last = k + pass_depth_ >= depth;
      const float* const after_pass =
          is_last ? (is_unwanted(end) ? nullptr : part(end, 0)) : part(first, k + pass_depth_);
      for (int64_t panel = first; panel < end; ++panel) {
        Output output = epilogue_.output(frame, block.row, column_of(panel),
                                         column_of(panel + 1) - column_of(panel));
        if (!is_last) output.addend = nullptr, output.clamps = false;
        PairedProduct product = {
            .rows = scratch.rows + k,
            .balances = scratch.balances,
            .count = block.rows,
            .row_stride = row_stride_,
            .depth = std::min(pass_depth_, depth - k),
            .panel = part(panel, k),
            .end = reinterpret_cast<const PanelEnd*>(weights + layout_.end_of(panel)),
            .ahead = {},
            .resumes = k > 0,
            .output = output};
        if (streams_rows_) {
          for (int i = 0; i < kStreams; ++i)
            product.ahead[i] = part_of(block.coming[i], panel, panel + 1, layout_.panels());
        } else if (const float* next = panel + 1 < end ? part(panel + 1, k) : after_pass) {
          for (int i = 0; i < kStreams; ++i)
            product.ahead[i] = part_of({next, product.depth * kPairedWidth}, i, i + 1, kStreams);
        }
        block.is_paired ? routines_.multiply_paired(product)
                        : multiply_by_runs(product, weights + k);
      }
    }
    epilogue_.finish(frame, scratch.epilogue,
                     {block.row, block.rows, column_of(first), column_of(end) - column_of(first)});
  }
}

// A row's sums are the same in a tile of any height, so they never depend on its neighbours.
void PairedGemm::multiply_by_runs(const PairedProduct& whole, const float* depth_scales) const {
  for (int64_t row = 0, end = 0; row < whole.count; row = end) {
    const Terms terms = whole.balances[row].terms;
    while (end < whole.count && whole.balances[end].terms == terms) ++end;
    PairedProduct run = whole;
    run.rows += row * run.row_stride, run.balances += row, run.count = end - row;
    run.output.data += row * run.output.row_stride;
    if (run.output.addend != nullptr) run.output.addend += row * run.output.row_stride;
    for (Stream& stream : run.ahead) stream = part_of(stream, row, end, whole.count);
    if (terms == Terms::kUnbalanced) {
      routines_.multiply_unbalanced(run, depth_scales);
    } else {
      terms == Terms::kPaired ? routines_.multiply_paired(run) : routines_.multiply_singly(run);
    }
  }
}

}  // namespace ferrule::cpu
