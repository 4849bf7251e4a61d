#include "cpu/gemm/packing.h"

#include <cstring>

#include "cpu/gemm/consuming.h"
#include "cpu/tensor/block_copy.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPair = 2, kQuad = 4, kWidestPanel = 64, kBytesPerTask = 32 << 10;
constexpr int64_t kStagedBytes = 16 << 10;

// Plain matrices, cut into the parts that become panels.
struct Parts {
  Parts(const Layout& plain, int64_t panel_width)
      : axis(plain.rank() - 3),
        matrices(plain, 0, axis),
        segments(plain.shape[axis]),
        depth(plain.shape[axis + 1]),
        size(size_of(plain.dtype)),
        segment_step(plain.strides[axis]),
        steps{plain.strides[axis + 1], plain.strides[axis + 2]},
        width(panel_width),
        total_columns(plain.shape[axis + 2]),
        panels(ceil_div(total_columns, width)) {}

  int64_t count() const { return matrices.count() * panels; }
  int64_t columns(int64_t part) const {
    return std::min(width, total_columns - part % panels * width);
  }

  // In bytes.
  int64_t start(int64_t part, int64_t segment) const {
    return size * (matrices.offsets(part / panels)[0] + part % panels * width * steps.column +
                   segment * segment_step);
  }

  int axis;
  StridedIterator matrices;
  int64_t segments, depth, size, segment_step;
  Steps steps;
  int64_t width, total_columns, panels;
};

void pack_rows(const Parts& parts, const std::byte* source, int64_t columns, std::byte* panel) {
  constexpr int64_t kMove = 16;  // whole rows go by moves of a fixed size, which are not calls
  const int64_t row_bytes = parts.width * parts.size;
  if (columns < parts.width) std::memset(panel, 0, parts.depth * row_bytes);
  if (columns < parts.width || parts.steps.column != 1 || row_bytes % kMove != 0)
    return copy_block(panel, {parts.width, 1}, source, parts.steps, parts.depth, columns,
                      parts.size);
  constexpr int64_t kRowsAhead = 24;  // hardware does not prefetch across pages
  const int64_t step = parts.steps.row * parts.size;
  for (int64_t k = 0; k < parts.depth; ++k, panel += row_bytes, source += step) {
    for (int64_t i = 0; k + kRowsAhead < parts.depth && i < row_bytes + kAlignment; i += kAlignment)
      __builtin_prefetch(source + kRowsAhead * step + i);
    for (int64_t i = 0; i < row_bytes; i += kMove) std::memcpy(panel + i, source + i, kMove);
  }
}

// For filters whose taps are innermost, as they usually are. A run of channels with all their taps
// is transposed at once, and then each row is moved to its tap's segment.
bool has_taps_innermost(const Parts& parts) {
  return parts.segments > 1 && parts.segment_step == 1 && parts.steps.row == parts.segments &&
         parts.segments * parts.width * parts.size <= kStagedBytes;
}

void pack_taps(const Parts& parts, const std::byte* source, int64_t columns, std::byte* panel) {
  const int64_t row_bytes = parts.width * parts.size, taps = parts.segments;
  const int64_t run = kStagedBytes / (taps * row_bytes);
  alignas(kAlignment) std::byte staged[kStagedBytes];
  if (columns < parts.width) std::memset(staged, 0, kStagedBytes);
  for (int64_t first = 0; first < parts.depth; first += run) {
    const int64_t count = std::min(run, parts.depth - first);
    copy_block(staged, {parts.width, 1}, source + first * taps * parts.size,
               {1, parts.steps.column}, count * taps, columns, parts.size);
    for (int64_t tap = 0; tap < taps; ++tap) {
      copy_block(panel + (tap * parts.depth + first) * row_bytes, {parts.width, 1},
                 staged + tap * row_bytes, {taps * parts.width, 1}, count, parts.width, parts.size);
    }
  }
}

// `bytes` are those before the sums.
void pack_quads(const Parts& parts, const uint8_t* source, int64_t columns, uint8_t flip,
                std::byte* panel, int64_t bytes) {
  const int64_t depth = parts.segments * parts.depth;
  uint32_t sums[kWidestPanel] = {};
  std::memset(panel, 0, bytes);
  for (int64_t k = 0, segment = 0, within = 0; k < depth; k += kQuad) {
    const uint8_t* rows[kQuad];
    uint32_t present = 0;
    for (int64_t i = 0; i < kQuad; ++i) {
      rows[i] = source;
      if (k + i >= depth) continue;
      rows[i] += segment * parts.segment_step + within * parts.steps.row;
      present |= 0xffu << 8 * i;
      if (++within == parts.depth) within = 0, ++segment;
    }
    uint32_t quads[kWidestPanel];
    for (int64_t c = 0, at = 0; c < columns; ++c, at += parts.steps.column)
      quads[c] = rows[0][at] | rows[1][at] << 8 | rows[2][at] << 16 | uint32_t{rows[3][at]} << 24;
    for (int64_t c = 0; c < columns; ++c) {
      quads[c] = (quads[c] ^ flip * 0x0101'0101u) & present;
      for (int i = 0; i < kQuad; ++i) sums[c] += static_cast<int32_t>(quads[c] << 8 * i) >> 24;
    }
    std::memcpy(panel + k * parts.width, quads, columns * sizeof *quads);
  }
  std::memcpy(panel + bytes, sums, parts.width * sizeof *sums);
}

// Rows of a part on their way to or from a panel of pairs, which may take them from two segments.
template <class T>
struct Stage {
  static constexpr int64_t kRows = 32;

  // Calls `body(offset, staged, count)` for each run of the rows from `first` on that is in one
  // segment. The offset is in bytes from the plain matrices.
  void for_each_run(const Parts& parts, int64_t part, int64_t first, auto body) {
    const int64_t end = std::min(first + kRows, parts.segments * parts.depth);
    for (int64_t k = first, count; k < end; k += count) {
      count = std::min(end - k, parts.depth - k % parts.depth);
      body(parts.start(part, k / parts.depth) + k % parts.depth * parts.steps.row * parts.size,
           rows[k - first], count);
    }
  }

  T rows[kRows][kWidestPanel] = {};
};

// The nearest bfloat16 to a float. Ties go away from 0, so that the float's own low half, taken as
// signed, is always the rest. A NaN must not be carried into another number.
uint32_t without_carry(uint32_t bits) {
  return (bits & 0x7fff'ffff) > 0x7f80'0000 ? (bits | 0x0040'0000) & ~0x8000u : bits;
}
uint32_t upper_half(uint32_t bits) { return (without_carry(bits) + 0x8000) >> 16; }
uint32_t upper_half(uint16_t bits) { return bits; }

// T is the bits of a plain element. Only floats have `rests`, which are laid out as the panel is.
template <class T>
void pack_pairs(const Parts& parts, int64_t part, const std::byte* source, int64_t depth,
                uint32_t* panel, uint32_t* rests) {
  for (int64_t first = 0; first < depth; first += Stage<T>::kRows) {
    Stage<T> stage;
    stage.for_each_run(parts, part, first, [&](int64_t offset, T* staged, int64_t count) {
      copy_block(staged, {kWidestPanel, 1}, source + offset, parts.steps, count,
                 parts.columns(part), sizeof(T));
    });
    for (int64_t k = 0; k < std::min(Stage<T>::kRows, depth - first); k += kPair) {
      const T *even = stage.rows[k], *odd = stage.rows[k + 1];
      const int64_t width = parts.width, at = (first + k) / kPair * width;
      for (int64_t c = 0; c < width; ++c)
        panel[at + c] = upper_half(even[c]) | upper_half(odd[c]) << 16;
      for (int64_t c = 0; sizeof(T) == sizeof(float) && c < width; ++c)
        rests[at + c] = (without_carry(even[c]) & 0xffff) | without_carry(odd[c]) << 16;
    }
  }
}

// The element of row `k` that a word of pairs holds. Only a float has a `rest`.
template <class T>
T joined(const uint32_t* word, const uint32_t* rest, int64_t k) {
  const int64_t shift = k % kPair * 16;
  const uint32_t bits = *word >> shift & 0xffff;
  if (sizeof(T) < sizeof(float)) return static_cast<T>(bits);
  return static_cast<T>((bits << 16) + static_cast<int16_t>(*rest >> shift));
}

template <class T>
void unpack_pairs(const Parts& parts, int64_t part, const uint32_t* panel, const uint32_t* rests,
                  std::byte* target) {
  const int64_t depth = parts.segments * parts.depth;
  for (int64_t first = 0; first < depth; first += Stage<T>::kRows) {
    Stage<T> stage;
    for (int64_t k = 0; k < std::min(Stage<T>::kRows, depth - first); ++k) {
      const int64_t at = (first + k) / kPair * parts.width;
      for (int64_t c = 0; c < parts.width; ++c)
        stage.rows[k][c] = joined<T>(panel + at + c, rests + at + c, k);
    }
    stage.for_each_run(parts, part, first, [&](int64_t offset, const T* staged, int64_t count) {
      copy_block(target + offset, parts.steps, staged, {kWidestPanel, 1}, count,
                 parts.columns(part), sizeof(T));
    });
  }
}

Layout transposed(const Layout& layout, const Dims& order) {
  Layout result = layout;
  for (size_t i = 0; i < order.size(); ++i)
    result.shape[i] = layout.shape[order[i]], result.strides[i] = layout.strides[order[i]];
  return result;
}

}  // namespace

PanelFormat PanelFormat::of(const Microkernel& kernel, int64_t columns) {
  const int64_t needed = round_up(std::max<int64_t>(columns, 1), kFloatsPerLine);
  return {kernel.sums == DType::kInt32 ? kernel.panel_width : std::min(kernel.panel_width, needed),
          kernel.interleave, kernel.depth_unit};
}

int64_t PanelFormat::panel_bytes(const Layout& plain) const {
  const int64_t depth = round_up(plain.shape.end()[-3] * plain.shape.end()[-2], depth_unit);
  const int64_t size = size_of(stored_type(plain.dtype));
  return (depth * size + (size == 1 ? sizeof(uint32_t) : 0)) * width;
}

int64_t PanelFormat::plane_bytes(const Layout& plain) const {
  return saturating_multiply(Parts(plain, width).count(), panel_bytes(plain));
}

int64_t PanelFormat::bytes(const Layout& plain) const {
  return saturating_multiply(plane_bytes(plain), stored_type(plain.dtype) == plain.dtype ? 1 : 2);
}

void PanelFormat::pack(const Layout& plain, const std::byte* source, std::byte* packed, int threads,
                       std::optional<int64_t> plane) const {
  const Parts parts(plain, width);
  const int64_t each = panel_bytes(plain), count = parts.count();
  if (count == 0 || each == 0) return;
  const int64_t tasks = std::clamp<int64_t>(count * each / kBytesPerTask, 1, count);
  parallel_for(threads, tasks, [&](int64_t task, int) {
    for (int64_t part = count * task / tasks; part < count * (task + 1) / tasks; ++part) {
      std::byte* const panel = packed + part * each;
      if (interleave == kPair) {
        auto* const words = reinterpret_cast<uint32_t*>(panel);
        const int64_t depth = round_up(parts.segments * parts.depth, depth_unit);
        parts.size == sizeof(float)
            ? pack_pairs<uint32_t>(parts, part, source, depth, words,
                                   words + plane.value_or(count * each) / sizeof *words)
            : pack_pairs<uint16_t>(parts, part, source, depth, words, nullptr);
        continue;
      }
      if (parts.size == 1) {
        pack_quads(parts, reinterpret_cast<const uint8_t*>(source + parts.start(part, 0)),
                   parts.columns(part), flip_to_signed(plain.dtype), panel,
                   each - width * sizeof(uint32_t));
        continue;
      }
      if (has_taps_innermost(parts)) {
        pack_taps(parts, source + parts.start(part, 0), parts.columns(part), panel);
        continue;
      }
      for (int64_t segment = 0; segment < parts.segments; ++segment) {
        pack_rows(parts, source + parts.start(part, segment), parts.columns(part),
                  panel + segment * parts.depth * width * parts.size);
      }
    }
  });
}

void PanelFormat::unpack(const std::byte* packed, const Layout& plain, std::byte* target) const {
  const Parts parts(plain, width);
  const std::byte flip{flip_to_signed(plain.dtype)};
  for (int64_t part = 0; part < parts.count(); ++part, packed += panel_bytes(plain)) {
    if (interleave == kPair) {
      const auto* const words = reinterpret_cast<const uint32_t*>(packed);
      const int64_t plane = plane_bytes(plain) / sizeof *words;
      parts.size == sizeof(float)
          ? unpack_pairs<uint32_t>(parts, part, words, words + plane, target)
          : unpack_pairs<uint16_t>(parts, part, words, words, target);
      continue;
    }
    for (int64_t k = 0; k < parts.segments * parts.depth; ++k) {
      std::byte* const row = target + parts.start(part, k / parts.depth) +
                             k % parts.depth * parts.steps.row * parts.size;
      const int64_t within = k % interleave, columns = parts.columns(part);
      copy_block(row, {0, parts.steps.column},
                 packed + ((k - within) * width + within) * parts.size, {0, interleave}, 1, columns,
                 parts.size);
      for (int64_t c = 0; flip != std::byte{0} && c < columns; ++c)
        row[c * parts.steps.column] ^= flip;
    }
  }
}

void PanelFormat::unpack_column(const std::byte* packed, const Layout& plain, int64_t column,
                                std::byte* target) const {
  const int64_t depth = plain.shape.end()[-3] * plain.shape.end()[-2], size = size_of(plain.dtype);
  if (interleave == 1) {
    packed += column / width * panel_bytes(plain) + column % width * size;
    return copy_block(target, {0, 1}, packed, {0, width}, 1, depth, size);
  }
  if (interleave != kPair) throw std::logic_error("no column of bytes is ever looked up");
  const auto* const words =
      reinterpret_cast<const uint32_t*>(packed + column / width * panel_bytes(plain)) +
      column % width;
  const int64_t plane = plane_bytes(plain) / sizeof *words;
  for (int64_t k = 0; k < depth; ++k) {
    const uint32_t* const word = words + k / kPair * width;
    if (size == sizeof(float)) {
      reinterpret_cast<uint32_t*>(target)[k] = joined<uint32_t>(word, word + plane, k);
    } else {
      reinterpret_cast<uint16_t*>(target)[k] = joined<uint16_t>(word, word, k);
    }
  }
}

Memory PanelFormat::load(Weights& weights, Loader& loader, const Dims& order) const {
  const int64_t size = size_of(weights.layout().dtype);
  const bool suits =
      interleave == kPair ? size == 2 || size == 4 : (interleave == kQuad) == (size == 1);
  if (weights.layout().rank() < 3 || !suits)
    throw std::invalid_argument("weights do not suit their kernel");
  Dims key = {width, interleave, depth_unit};
  for (const int64_t axis : order) key.push_back(axis);
  const auto forwards = [&](const Layout& layout, std::byte* plain, bool is_spent,
                            std::byte* packed) {
    is_spent ? pack_consuming(*this, transposed(layout, order), plain, packed, loader.threads)
             : pack(transposed(layout, order), plain, packed, loader.threads);
  };
  const auto backwards = [*this, order](const std::byte* packed, const Layout& layout,
                                        std::byte* plain) {
    unpack(packed, transposed(layout, order), plain);
  };
  const Layout plain = transposed(weights.layout(), order);
  const auto one_column = [*this, plain](const std::byte* packed, int64_t column, std::byte* to) {
    unpack_column(packed, plain, column, to);
  };
  return weights.packed({key, bytes(plain), forwards, backwards, one_column}, loader.store);
}

void widen(const Routines& routines, DType dtype, const std::byte* halves, int64_t count,
           float* floats) {
  const Strip strips[] = {{reinterpret_cast<std::byte*>(floats), 0, 1},
                          {const_cast<std::byte*>(halves), 0, 1}};
  (dtype == DType::kFloat16 ? routines.from_float16 : routines.from_bfloat16)(strips, 1, count);
}

Panels::Panels(PanelFormat format, Layout plain, const Dims& matrices, const std::byte* packed,
               size_t operand)
    : format_(format),
      plain_(std::move(plain)),
      packed_(packed),
      operand_(operand),
      count_(ceil_div(plain_.shape.back(), format.width)),
      panel_bytes_(format.panel_bytes(plain_)) {
  Layout numbers = Layout::dense(plain_.dtype, {plain_.shape.begin(), plain_.shape.end() - 3});
  for (int axis = 0; axis < numbers.rank(); ++axis) {
    if (std::exchange(numbers.shape[axis], matrices[axis]) == 1) numbers.strides[axis] = 0;
  }
  matrices_ = StridedIterator(numbers, 0, numbers.rank());
}

std::span<const std::byte> Panels::constant() const {
  if (packed_ == nullptr || chooser_ != 0) return {};
  return {packed_, static_cast<size_t>(matrices_.count() == 1 ? count_ * panel_bytes_ : 0)};
}

void Panels::prepare(const Frame& frame) const {
  if (!packed_) format_.pack(plain_, frame.data[operand_], frame.workspace, frame.threads);
}

}  // namespace ferrule::cpu
