#include "cuda/stream.h"

#include <utility>

#include "runtime/faults.h"

namespace ferrule::cuda {
namespace {

bool any_on_device(const Data& data) {
  return std::ranges::any_of(data, [](const Datum& datum) {
    const auto* sequence = std::get_if<std::shared_ptr<Sequence>>(&datum);
    return sequence ? any_on_device((*sequence)->items) : as_tensor(datum).on_device;
  });
}

}  // namespace

Stream::Stream(GpuPointer gpu, bool uses_graphs) : gpu_(std::move(gpu)), driver_(gpu_->driver()) {
  const Gpu::Scope scope(*gpu_);
  auto owned = std::make_unique<Owned>();
  owned->stream =
      driver_.make(driver_.create_stream, driver_.destroy_stream, CU_STREAM_NON_BLOCKING);
  owned->event = driver_.make(driver_.create_event, driver_.destroy_event, CU_EVENT_DISABLE_TIMING);
  owned->pinned = driver_.make(driver_.allocate_pinned, driver_.free_pinned, sizeof(Pinned),
                               CU_MEMHOSTALLOC_DEVICEMAP);
  owned->fault_slot = gpu_->allocate_lasting(sizeof(FaultSlot));
  if (uses_graphs) owned->replays.emplace(driver_, owned->stream.get());
  owned_ = std::move(owned);
  clear_fault();
}

Stream::~Stream() {
  Owned* owned = owned_.release();  // left as it is where the context cannot be had
  gpu_->clean_up([&] { std::unique_ptr<Owned>{owned}.reset(); });
}

void* Stream::cudnn(const Cudnn& library) {
  if (!owned_->cudnn) {
    Handle made = library.make(library.create, library.destroy);
    library.call(library.set_stream, made.get(), handle());
    owned_->cudnn = std::move(made);
  }
  return owned_->cudnn.get();
}

void Stream::begin(const Data& inputs) {
  scope_.emplace(*gpu_);
  if (!any_on_device(inputs)) return;
  driver_.call(driver_.record_event, owned_->event.get(), legacy_stream());
  driver_.call(driver_.wait_for_event, handle(), owned_->event.get(), 0);
}

void Stream::end() noexcept { scope_.reset(); }

void Stream::clear_fault() {
  pinned().fault = {};
  const FaultSlot slot = {0, &pinned().fault};  // pinned memory has one address for host and device
  driver_.call(driver_.upload, on_device(fault()), &slot, sizeof slot, handle());
  driver_.call(driver_.synchronize, handle());
}

void Stream::wait() {
  const std::vector<Download> downloads = std::exchange(downloads_, {});
  staged_bytes_ = 0;
  driver_.call(driver_.synchronize, handle());
  for (const auto& [target, staged] : downloads) std::ranges::copy(staged, target->memory.get());
  const Fault found = pinned().fault;
  if (found.kind == Fault::kNone) return;
  clear_fault();
  RunError error = found.kind == Fault::kDivisionByZero
                       ? division_by_zero()
                       : index_out_of_range(found.index, found.size);
  error.site = found.site;
  throw error;
}

TensorPointer Stream::make_tensor(DType dtype, Dims shape) {
  Memory memory = gpu_->allocate_in_order(checked_count(shape) * size_of(dtype), handle());
  return std::make_shared<Tensor>(Tensor{
      .dtype = dtype, .shape = std::move(shape), .memory = std::move(memory), .on_device = true});
}

TensorPointer Stream::resident(TensorPointer tensor) {
  if (tensor->on_device && on_device(tensor->memory.get()) % kOperandAlignment == 0) return tensor;
  TensorPointer copy = make_tensor(tensor->dtype, tensor->shape);
  if (tensor->on_device) {
    copy_bytes(copy->memory.get(), tensor->memory.get(), copy->bytes());
  } else if (tensor->bytes() > 0) {
    // Pageable memory has been read when this returns; pinned memory is the caller's to the end.
    driver_.call(driver_.upload, on_device(copy->memory.get()), tensor->memory.get(),
                 tensor->bytes(), handle());
  }
  return copy;
}

TensorPointer Stream::fetched(TensorPointer tensor) {
  if (!tensor->on_device) return tensor;
  TensorPointer copy = make_host_tensor(tensor->dtype, tensor->shape);
  const auto bytes = static_cast<size_t>(tensor->bytes());
  if (bytes == 0) return copy;
  const std::span room = std::span(pinned().staging).subspan(staged_bytes_);
  const std::span staged = room.first(bytes <= room.size() ? bytes : 0);
  staged_bytes_ += staged.size();
  downloads_.push_back({copy, staged});
  driver_.call(driver_.download, staged.empty() ? copy->memory.get() : staged.data(),
               on_device(tensor->memory.get()), bytes, handle());
  return copy;
}

TensorPointer Stream::detached(TensorPointer tensor) {
  tensor = resident(std::move(tensor));
  if (tensor->borrowed || tensor.use_count() > 1) {
    TensorPointer copy = make_tensor(tensor->dtype, tensor->shape);
    copy_bytes(copy->memory.get(), tensor->memory.get(), copy->bytes());
    tensor = std::move(copy);
  }
  Gpu::detach(tensor->memory);
  return tensor;
}

void Stream::copy_rows(Pitched target, Pitched source, int64_t bytes, int64_t rows) {
  if (bytes == 0) return;
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = on_device(source.start);
  copy.dstDevice = on_device(target.start);
  copy.srcPitch = source.pitch;
  copy.dstPitch = target.pitch;
  copy.WidthInBytes = bytes;
  copy.Height = rows;
  if (rows > 1 && driver_.copy_rows(&copy, handle()) == 0) return;  // it may refuse any pitch
  for (int64_t row = 0; row < rows; ++row) {
    driver_.call(driver_.copy, on_device(target.row(row)), on_device(source.row(row)), bytes,
                 handle());
  }
}

void Stream::fill(const Tensor& tensor, uint8_t byte) {
  driver_.call(driver_.fill, on_device(tensor.memory.get()), byte, tensor.bytes(), handle());
}

void Stream::submit(const Work& work) {
  owned_->replays ? owned_->replays->submit(work) : work.launch_all();
}

double Stream::timed(FunctionRef<void()> launch) {
  const Handle start = driver_.make(driver_.create_event, driver_.destroy_event, 0);
  const Handle stop = driver_.make(driver_.create_event, driver_.destroy_event, 0);
  driver_.call(driver_.record_event, start.get(), handle());
  launch();
  driver_.call(driver_.record_event, stop.get(), handle());
  wait();
  float milliseconds = 0;
  driver_.call(driver_.time_between, &milliseconds, start.get(), stop.get());
  return milliseconds / 1000.0;
}

}  // namespace ferrule::cuda
