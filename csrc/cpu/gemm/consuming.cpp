#include "cpu/gemm/consuming.h"

#include "cpu/tensor/block_copy.h"
#include "platform/memory.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLeastConsumedBytes = 32 << 20;
constexpr int64_t kPieces = 8, kSlabBytes = 2 * platform::kHugePageBytes;

// The axis along which a layout's slices follow one another without gaps, if it is dense.
std::optional<int> outermost_axis(const Layout& layout) {
  int64_t extent = 1;
  std::optional<int> outermost;
  for (int found = 0; found < layout.rank(); ++found) {
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.shape[axis] > 1 && layout.strides[axis] == extent)
        extent *= layout.shape[axis], outermost = axis;
    }
  }
  return extent == layout.count() ? outermost : std::nullopt;
}

// Cuts the plain matrices into pieces along one axis, each of which becomes consecutive panels.
class Pieces {
 public:
  Pieces(const PanelFormat& format, const Layout& plain, int axis)
      : format_(format),
        plain_(plain),
        axis_(axis),
        size_(round_up(ceil_div(plain.shape[axis], kPieces),
                       axis == plain.rank() - 1 ? format.width : 1)) {}

  int64_t count() const { return ceil_div(plain_.shape[axis_], size_); }
  int64_t start(int64_t piece) const { return std::min(piece * size_, plain_.shape[axis_]); }
  Layout layout(int64_t piece) const { return with_size(start(piece + 1) - start(piece)); }

  void pack(int64_t piece, const Layout& layout, const std::byte* source, std::byte* packed,
            int threads) const {
    format_.pack(layout, source, packed + format_.plane_bytes(with_size(start(piece))), threads,
                 format_.plane_bytes(plain_));
  }

 private:
  Layout with_size(int64_t size) const {
    Layout layout = plain_;
    layout.shape[axis_] = size;
    return layout;
  }

  const PanelFormat& format_;
  const Layout& plain_;
  int axis_;
  int64_t size_;
};

void pack_in_order(const Pieces& pieces, int64_t step_bytes, std::byte* source, std::byte* packed,
                   int threads) {
  for (int64_t i = 0; i < pieces.count(); ++i) {
    pieces.pack(i, pieces.layout(i), source + pieces.start(i) * step_bytes, packed, threads);
    platform::discard_pages(std::span(source, pieces.start(i + 1) * step_bytes));
  }
}

// Each panel of a row-major matrix draws on all of its pages. So its rows are first dealt out to
// pieces that each have memory of their own. That is not reserved, as it only replaces the source.
void pack_by_dealing(const Pieces& pieces, const Layout& plain, std::byte* source,
                     std::byte* packed, int threads) {
  const int64_t size = size_of(plain.dtype), rows = plain.shape.end()[-2];
  const int64_t columns = plain.shape.back(), slab = ceil_div(kSlabBytes, columns * size);
  std::vector<Memory> dealt;
  for (int64_t i = 0; i < pieces.count(); ++i)
    dealt.push_back(allocate_unreserved(pieces.layout(i).count() * size));
  for (int64_t row = 0; row < rows; row += slab) {
    const int64_t count = std::min(slab, rows - row);
    parallel_for(threads, pieces.count(), [&](int64_t i, int) {
      const int64_t width = pieces.start(i + 1) - pieces.start(i);
      copy_block(dealt[i].get() + row * width * size, {width, 1},
                 source + (row * columns + pieces.start(i)) * size, {columns, 1}, count, width,
                 size);
    });
    platform::discard_pages(std::span(source, (row + count) * columns * size));
  }
  for (int64_t i = 0; i < pieces.count(); dealt[i++].reset()) {
    pieces.pack(i, Layout::dense(plain.dtype, pieces.layout(i).shape), dealt[i].get(), packed,
                threads);
  }
}

}  // namespace

void pack_consuming(const PanelFormat& format, const Layout& plain, std::byte* source,
                    std::byte* packed, int threads) {
  const int64_t size = size_of(plain.dtype);
  const int last = plain.rank() - 1;
  const auto is_first_axis = [&](int axis) {  // of those longer than 1
    return product(std::span(plain.shape).first(axis)) == 1;
  };
  if (const auto axis = outermost_axis(plain);
      axis && plain.count() * size >= kLeastConsumedBytes) {
    if (*axis == last ? is_first_axis(last - 2) : *axis < last - 2 && is_first_axis(*axis)) {
      return pack_in_order({format, plain, *axis}, plain.strides[*axis] * size, source, packed,
                           threads);
    }
    if (*axis == last - 1 && is_first_axis(*axis))
      return pack_by_dealing({format, plain, last}, plain, source, packed, threads);
  }
  format.pack(plain, source, packed, threads);
}

}  // namespace ferrule::cpu
