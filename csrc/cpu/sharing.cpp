#include "cpu/sharing.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kTasksPerThread = 16;
constexpr int64_t kLeastThreadWork = 48 << 10;  // multiply-adds
constexpr int64_t kSmallTaskWork = 1536 << 10;
constexpr int64_t kRowsWorthOfLoading = 16;  // a cold weight costs as much as using it this often
constexpr int64_t kColumnsWorthARow = 8;

}  // namespace

Sharing plan_sharing(int64_t rows, int64_t columns, int64_t depth, int threads) {
  const int64_t work = product(Dims{rows + kRowsWorthOfLoading, columns, depth});
  const int64_t busy = std::clamp<int64_t>(work / kLeastThreadWork, 1, threads);
  return {static_cast<int>(busy),
          std::min(ceil_div(work, kSmallTaskWork * busy), kTasksPerThread) * busy};
}

bool turns_back(const float* weights) {
  thread_local const float* latest = nullptr;
  const bool repeats = latest == weights;
  latest = repeats ? nullptr : weights;
  return repeats;
}

bool shares_rows(const GemmShape& shape) { return shape.rows * kColumnsWorthARow > shape.columns; }

}  // namespace ferrule::cpu
