// Reading and writing by index. Every index is checked as it is used.
#include <cstring>

#include "cpu/kernels/combining.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"
#include "runtime/faults.h"

namespace ferrule::cpu {
namespace {

[[noreturn, gnu::noinline]] void refuse(int64_t index, int64_t size) {
  throw index_out_of_range(index, size);
}

inline int64_t wrapped(int64_t index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return index;
  if (index < -size || index >= 0) refuse(index, size);
  return index + size;
}

// These take their operands by value, so that no store can change them.
void gather_slices(std::byte* result, const std::byte* table, int64_t size, const int64_t* indices,
                   int64_t count, auto length) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(result + i * length, table + wrapped(indices[i], size) * length, length);
}

void scatter_slices(std::byte* table, int64_t size, const int64_t* indices,
                    const std::byte* updates, int64_t count, auto length) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(table + wrapped(indices[i], size) * length, updates + i * length, length);
}

void wrap_indices(int64_t* result, const int64_t* indices, int64_t count, int64_t size,
                  bool from_end) {
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 && !from_end) refuse(indices[i], size);
    result[i] = wrapped(indices[i], size);
  }
}

// Calls `body(length)`, with a compile-time constant if the slices are single elements, so that
// copying one is a plain move and not a call.
template <class Body>
void with_slice_length(int64_t bytes, Body body) {
  if (bytes == 4) return body(std::integral_constant<int64_t, 4>{});
  if (bytes == 8) return body(std::integral_constant<int64_t, 8>{});
  body(bytes);
}

}  // namespace

Kernel make_gather(Loader&, const Attributes&) {
  return [](const Signature& signature) {
    const Layout& source = signature.operands[1];
    const int64_t outer = source.shape[0], size = source.shape[1],
                  count = signature.operands[2].count();
    const int64_t bytes = source.shape[2] * size_of(source.dtype);
    return Launch{[=](const Frame& frame) {
      frame.for_ranges(outer * count, 2 + bytes / 8, [&](int64_t begin, int64_t end, int) {
        with_slice_length(bytes, [&](auto length) {
          for (int64_t matrix = begin / count, first = begin % count; begin < end;
               ++matrix, first = 0) {
            const int64_t run = std::min(count - first, end - begin);
            gather_slices(frame.data[0] + begin * length, frame.data[1] + matrix * size * length,
                          size, frame.operand<int64_t>(2) + first, run, length);
            begin += run;
          }
        });
      });
    }};
  };
}

Kernel make_gather_columns(Loader&, const Attributes& attributes) {
  return
      [weights = attributes.get<std::shared_ptr<Weights>>("weights")](const Signature& signature) {
        const Layout& matrix = weights->layout();
        const int64_t count = signature.operands[1].count(), columns = matrix.shape.back();
        const int64_t depth = matrix.shape.end()[-2], bytes = depth * size_of(matrix.dtype);
        return Launch{[=](const Frame& frame) {
          frame.for_ranges(count, 8 * depth, [&](int64_t begin, int64_t end, int) {
            for (int64_t i = begin; i < end; ++i) {
              weights->copy_column(wrapped(frame.operand<int64_t>(1)[i], columns),
                                   frame.data[0] + i * bytes);
            }
          });
        }};
      };
}

Kernel make_wrap_index(Loader&, const Attributes& attributes) {
  return [from_end = attributes.flag("from_end")](const Signature& signature) {
    const int64_t count = signature.operands[0].count(), size = signature.parameters[0];
    return Launch{[=](const Frame& frame) {
      frame.for_ranges(count, 2, [&](int64_t begin, int64_t end, int) {
        wrap_indices(frame.operand<int64_t>(0) + begin, frame.operand<int64_t>(1) + begin,
                     end - begin, size, from_end);
      });
    }};
  };
}

// On one thread, since indices may repeat and their order decides the result.
Kernel make_scatter(Loader&, const Attributes& attributes) {
  return [combine = attributes.get<std::string>("combine")](const Signature& signature) {
    const Layout& result = signature.operands[0];
    const int64_t size = result.shape[0], inner = result.shape[1],
                  count = signature.operands[1].count();
    if (combine == "replace") {
      return Launch{[=, bytes = inner * size_of(result.dtype)](const Frame& frame) {
        with_slice_length(bytes, [&](auto length) {
          scatter_slices(frame.data[0], size, frame.operand<int64_t>(1), frame.data[2], count,
                         length);
        });
      }};
    }
    Reduction reduction = reduction_named(combine);
    if (result.dtype == DType::kBool && reduction == Reduction::kSum) reduction = Reduction::kMax;
    return with_native_type(result.dtype, [&]<class T>(T) {
      return Launch{[=](const Frame& frame) {
        with_combiner<T>(reduction, [&](auto combined) {
          for (int64_t i = 0; i < count; ++i) {
            T* row = frame.operand<T>(0) + wrapped(frame.operand<int64_t>(1)[i], size) * inner;
            std::transform(row, row + inner, frame.operand<T>(2) + i * inner, row, combined);
          }
        });
      }};
    });
  };
}

}  // namespace ferrule::cpu
