#include "runtime/state.h"

#include <algorithm>

namespace ferrule {
namespace {

using Update = StateGroup::Update;

constexpr int64_t kLeastRoom = 16;

// They lie in one block, so that the many buffers of a cache share huge pages.
std::vector<TensorPointer> lasting_tensors(size_t count, DType dtype, const Dims& shape,
                                           Queue& queue) {
  const int64_t stride = round_up(checked_count(shape) * size_of(dtype), kAlignment);
  const int64_t bytes = saturating_multiply(stride, static_cast<int64_t>(count));
  const Memory block = queue.allocate_arena(bytes);
  std::vector<TensorPointer> tensors;
  for (std::byte* start = block.get(); tensors.size() < count; start += stride) {
    tensors.push_back(std::make_shared<Tensor>(Tensor{.dtype = dtype,
                                                      .shape = shape,
                                                      .memory = Memory(block, start),
                                                      .on_device = queue.is_device()}));
  }
  return tensors;
}

// Between resident tensors whose shapes differ at most along `axis`: its first `length` positions.
void copy_start(const Tensor& target, const Tensor& source, int axis, int64_t length,
                Queue& queue) {
  const std::span shape = target.shape;
  const int64_t step = product(shape.subspan(axis + 1)) * size_of(target.dtype);
  if (length * step == 0) return;
  queue.copy_rows({target.memory.get(), shape[axis] * step},
                  {source.memory.get(), source.shape[axis] * step}, length * step,
                  product(shape.first(axis)));
}

TensorPointer marker_of(DType dtype, Dims shape) {
  shape.push_back(0);
  return make_host_tensor(dtype, std::move(shape));
}

// A result may be an argument that the step has passed on, which its holder may later change.
TensorPointer take_kept(std::span<Datum>& results) {
  TensorPointer tensor = std::get<TensorPointer>(std::move(results.front()));
  results = results.subspan(1);
  return tensor->on_device ? tensor : unshared(std::move(tensor));
}

}  // namespace

HeldGroup::HeldGroup(const StateGroup& form, std::vector<TensorPointer> values, Queue& queue)
    : form_(&form), arguments_(std::move(values)) {
  const TensorPointer first = arguments_[0];
  if (form.update == Update::kAppend) relocate(first->shape, 0, queue);
  if (form.update != Update::kScatter) return;
  const TensorPointer source = queue.resident(first);
  arguments_ = lasting_tensors(2, first->dtype, first->shape, queue);
  for (const TensorPointer& twin : arguments_)
    queue.copy_bytes(twin->memory.get(), source->memory.get(), source->bytes());
  Dims rows = form.rows;
  rows.insert(rows.begin(), 0);
  arguments_.push_back(make_host_tensor(DType::kInt64, {0}));
  arguments_.push_back(make_host_tensor(first->dtype, rows));
}

std::span<const int64_t> HeldGroup::shape() const {
  if (form_->update != Update::kAppend) return arguments_[0]->shape;
  const Dims& marked = arguments_.back()->shape;
  return std::span(marked).first(marked.size() - 1);
}

TensorPointer HeldGroup::value(size_t index, Queue& queue) const {
  const TensorPointer& held = arguments_[index];
  if (form_->update != Update::kAppend) return held;
  TensorPointer filled = queue.make_tensor(held->dtype, Dims(shape().begin(), shape().end()));
  copy_start(*filled, *held, form_->axis, length(), queue);
  return filled;
}

// Nothing writes to a state that is replaced, so copies share it.
HeldGroup HeldGroup::copy(Queue& queue) const {
  if (form_->update == Update::kScatter) return {*form_, {arguments_[0]}, queue};
  HeldGroup twin = *this;
  if (form_->update == Update::kAppend)
    twin.relocate(Dims(shape().begin(), shape().end()), 0, queue);
  return twin;
}

void HeldGroup::advance(std::span<Datum>& results, std::span<Datum>& markers) {
  switch (form_->update) {
    case Update::kReplace:
      arguments_[0] = take_kept(results);
      break;
    case Update::kAppend:
      arguments_.back() = take_kept(markers);
      break;
    case Update::kScatter:
      std::swap(arguments_[0], arguments_[1]);
      arguments_[2] = take_kept(results);
      arguments_[3] = take_kept(results);
      markers = markers.subspan(1);
  }
}

void HeldGroup::make_room(int64_t length, Queue& queue) {
  if (arguments_[0]->shape[form_->axis] < length)
    relocate(Dims(shape().begin(), shape().end()), length, queue);
}

void HeldGroup::shorten(int64_t count) {
  Dims shorter(shape().begin(), shape().end());
  shorter[form_->axis] -= count;
  arguments_.back() = marker_of(arguments_.back()->dtype, shorter);
}

// Moves values of this shape, which are at the start of the arguments, into new buffers.
void HeldGroup::relocate(const Dims& shape, int64_t needed, Queue& queue) {
  const int axis = form_->axis;
  const DType dtype = arguments_[0]->dtype;
  needed = std::max(needed, shape[axis]);
  Dims roomy = shape;
  roomy[axis] = saturating_add(needed, needed / 2 + kLeastRoom);
  std::vector<TensorPointer> buffers = lasting_tensors(form_->states.size(), dtype, roomy, queue);
  for (size_t i = 0; i < buffers.size(); ++i)
    copy_start(*buffers[i], *queue.resident(arguments_[i]), axis, shape[axis], queue);
  buffers.push_back(marker_of(dtype, shape));
  queue.wait();  // the old buffers may go next
  arguments_ = std::move(buffers);
}

}  // namespace ferrule
