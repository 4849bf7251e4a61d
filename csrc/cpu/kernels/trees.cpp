// Ensembles of decision trees.
//
// Which way a row goes at a branch cannot be predicted, so a step is arithmetic and never a jump.
// Each step waits for three loads in a row, so kLanes walks take turns to fill that time: as many
// rows in one tree or, for the rows that are left over, one row in as many trees.
//
// A node is four integers of the features' width: a threshold, the slot of its feature, and the
// offsets of its two children. Leaves stand before the branches, so their offsets are negative, and
// each is its own child: a walk that has ended stays put until the others have.
//
// Features are first turned into integers of the same order, with a slot for each feature and each
// side that its NaNs go to. A NaN is then just the least or the greatest integer. A block of rows
// keeps these in the L1 cache, as [group, slot, lane], while one tree after another passes over it.
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/kernels/kernels.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLanes = 8, kFields = 4;
constexpr int64_t kBlockBytes = 24 << 10, kLeastGroups = 4, kMostGroups = 64;
constexpr int64_t kCyclesPerWalk = 20;

template <class T>
struct Forest {
  using Key = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  using Places = std::array<int64_t, kLanes>;

  const Key* branches;
  const Key* roots;        // padded with leaves to whole lanes
  const int64_t* sources;  // of each slot: twice its feature, plus 1 if NaN goes right
  const int32_t* columns;
  const T* leaves;
  int64_t trees, slots, width, features, outputs;

  void run(const T* x, int64_t rows, Key* keys, T* result) const {
    const int64_t groups = rows / kLanes, group_size = slots * kLanes;
    std::fill_n(result, rows * outputs, T{0});
    for (int64_t row = 0; row < rows; ++row)
      encode(x + row * features, keys + row / kLanes * group_size + row % kLanes);
    for (int64_t tree = 0; tree < trees && groups > 0; ++tree) {
      for (int64_t group = 0; group < groups; ++group) {
        Places places;
        places.fill(roots[tree]);
        walk<1>(places, keys + group * group_size);
        T* sums = result + group * kLanes * outputs + columns[tree];
        for (int64_t lane = 0; lane < kLanes; ++lane) add(places[lane], sums + lane * outputs);
      }
    }
    for (int64_t row = groups * kLanes; row < rows; ++row) {
      for (int64_t first = 0; first < trees; first += kLanes) {
        Places places;
        std::copy_n(roots + first, kLanes, places.begin());
        walk<0>(places, keys + groups * group_size + row % kLanes);
        for (int64_t lane = 0; lane < std::min(kLanes, trees - first); ++lane)
          add(places[lane], result + row * outputs + columns[first + lane]);
      }
    }
  }

  void encode(const T* row, Key* keys) const {
    using Limits = std::numeric_limits<Key>;
    for (int64_t slot = 0; slot < slots; ++slot) {
      const T feature = row[sources[slot] >> 1] + T{0};  // which makes a zero positive
      const Key bits = std::bit_cast<Key>(feature), for_nan = Limits::min() ^ -(sources[slot] & 1);
      const Key ordered = bits ^ ((bits >> Limits::digits) & Limits::max());
      keys[slot * kLanes] = std::isnan(feature) ? for_nan : ordered;
    }
  }

  // Takes each place to its leaf. Lane `i` reads the row at `keys + i * kRowStep`.
  template <int kRowStep>
  void walk(Places& places, const Key* keys) const {
    for (;;) {
      int64_t all = -1;
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kLanes; ++lane) all &= places[lane];
      if (all < 0) return;
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const Key* node = branches + places[lane];
        places[lane] = node[2 + (keys[node[1] + lane * kRowStep] > node[0])];
      }
    }
  }

  void add(int64_t place, T* sums) const {
    const int64_t leaf = ~place / kFields;
    if (width == 1) {
      *sums += leaves[leaf];
    } else {
      for (int64_t i = 0; i < width; ++i) sums[i] += leaves[leaf * width + i];
    }
  }
};

template <class T>
Launch plan(const Signature& signature) {
  using Key = typename Forest<T>::Key;
  const std::vector<Layout>& operands = signature.operands;
  const int64_t rows = operands[1].shape[0], features = operands[1].shape[1],
                outputs = operands[0].shape[1], slots = operands[4].count(),
                trees = operands[5].count(), leaves = operands[6].shape[0],
                width = operands[6].shape[1];
  const int64_t group_bytes = std::max<int64_t>(slots, 1) * kLanes * sizeof(Key);
  const int64_t share = ceil_div(rows, kLanes * signature.threads);
  const int64_t groups =
      std::min(std::clamp(kBlockBytes / group_bytes, kLeastGroups, kMostGroups), share);
  const int64_t block = groups * kLanes;
  const auto run = [=](const Frame& frame) {
    const Forest<T> forest{frame.operand<Key>(2) + leaves * kFields,
                           frame.operand<Key>(3),
                           frame.operand<int64_t>(4),
                           frame.operand<int32_t>(5),
                           frame.operand<T>(6),
                           trees,
                           slots,
                           width,
                           features,
                           outputs};
    const auto work = [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin * block; row < end * block; row += block) {
        forest.run(frame.operand<T>(1) + row * features, std::min(block, rows - row),
                   reinterpret_cast<Key*>(frame.scratch(thread)),
                   frame.operand<T>(0) + row * outputs);
      }
    };
    frame.for_ranges(ceil_div(rows, block), block * trees * kCyclesPerWalk, work);
  };
  return Launch{run, groups * group_bytes};
}

}  // namespace

Kernel make_trees(Loader&, const Attributes& attributes) {
  return [features = attributes.get<int64_t>("features")](const Signature& signature) {
    const Layout& rows = signature.operands[1];
    if (rows.shape[1] < features) {
      throw RunError("the trees test more than the " + std::to_string(rows.shape[1]) +
                     " features of a row");
    }
    return rows.dtype == DType::kFloat32 ? plan<float>(signature) : plan<double>(signature);
  };
}

}  // namespace ferrule::cpu
