#include "runtime/weights.h"

#include <algorithm>

namespace ferrule {

void Weights::copy_to(const Layout& layout, std::byte* target) const {
  if (recover_) return recover_(layout, target);
  const int64_t size = size_of(layout.dtype);
  for (int64_t index = 0; index < layout.count(); ++index) {
    int64_t from = 0, to = 0, rest = index;
    for (int axis = layout.rank(); axis-- > 0; rest /= layout.shape[axis]) {
      from += rest % layout.shape[axis] * layout_.strides[axis];
      to += rest % layout.shape[axis] * layout.strides[axis];
    }
    std::copy_n(plain_.get() + from * size, size, target + to * size);
  }
}

Memory Weights::packed(const Packing& packing, WeightStore& store) {
  if (const auto found = packed_.find(packing.key); found != packed_.end()) return found->second;
  if (recover_) {
    plain_ = allocate(layout_.count() * size_of(layout_.dtype));
    layout_.strides = Layout::dense(layout_.dtype, layout_.shape).strides;
    recover_(layout_, plain_.get());
  }
  const Memory memory = store.allocate(packing.bytes);
  const bool is_spent = recover_ || (is_alone_ && plain_.use_count() == 1 && is_alone_());
  packing.pack(layout_, plain_.get(), is_spent, memory.get());
  recover_ = [memory, unpack = packing.unpack](const Layout& layout, std::byte* plain) {
    unpack(memory.get(), layout, plain);
  };
  recover_column_ = [memory, unpack = packing.unpack_column](int64_t column, std::byte* plain) {
    unpack(memory.get(), column, plain);
  };
  plain_.reset();
  packed_bytes_ += packing.bytes;
  return packed_[packing.key] = memory;
}

}  // namespace ferrule
