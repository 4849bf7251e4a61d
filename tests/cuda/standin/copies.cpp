// Copies. An upload reads its source at once, and a download waits unless its target is pinned.
#include <cstring>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

constexpr size_t largest_pitch = 0x7fffffff;

void check_host_operand(Stream& stream, const void* address) {
  forbid_capture(stream, "a copy names host memory, which each replay would use again");
  require(address && !is_device_address(reinterpret_cast<uintptr_t>(address)),
          CUDA_ERROR_INVALID_VALUE, "%p is not host memory", address);
}

struct Rows {
  CUdeviceptr begin;
  size_t pitch;
};

void copy_rows(Stream& stream, Rows to, Rows from, size_t width, size_t height) {
  if (width == 0 || height == 0) return;
  const size_t read = from.pitch * (height - 1) + width;
  const size_t written = to.pitch * (height - 1) + width;
  check_operand(from.begin, read, "reads");
  check_operand(to.begin, written, "writes");
  require(from.begin + read <= to.begin || to.begin + written <= from.begin,
          CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
  ++counter("copies");
  submit(stream, {"a copy", [=] {
                    acquire_for_copy(from.begin, read, Use::read);
                    acquire_for_copy(to.begin, written, Use::write);
                    for (size_t row = 0; row < height; ++row) {
                      std::memcpy(pointer(to.begin + row * to.pitch),
                                  pointer(from.begin + row * from.pitch), width);
                    }
                  }});
}

}  // namespace

extern "C" {

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
  return call([&] {
    Stream& stream = current_stream(handle);
    if (bytes == 0) return;
    check_host_operand(stream, from);
    check_operand(to, bytes, "writes");
    counter("bytes_uploaded") += bytes;
    submit(stream, {"an upload", [to, staged = std::string(static_cast<const char*>(from), bytes)] {
                      acquire_for_copy(to, staged.size(), Use::write);
                      std::memcpy(pointer(to), staged.data(), staged.size());
                    }});
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
  return call([&] {
    Stream& stream = current_stream(handle);
    if (bytes == 0) return;
    check_host_operand(stream, to);
    check_operand(from, bytes, "reads");
    counter("bytes_downloaded") += bytes;
    submit(stream, {"a download", [=] {
                      acquire_for_copy(from, bytes, Use::read);
                      std::memcpy(to, pointer(from), bytes);
                    }});
    if (is_pinned(reinterpret_cast<uintptr_t>(to), bytes)) return;
    ++counter("synchronizations");
    synchronize(stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&] { copy_rows(current_stream(stream), {to, bytes}, {from, bytes}, bytes, 1); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  return call([&] {
    require(
        copy->srcMemoryType == CU_MEMORYTYPE_DEVICE && copy->dstMemoryType == CU_MEMORYTYPE_DEVICE,
        CUDA_ERROR_INVALID_VALUE, "the stand-in copies rows only within device memory");
    if (setting("decline_launches")) throw Error{CUDA_ERROR_INVALID_VALUE, {}};
    const auto rows = [&](CUdeviceptr base, size_t x, size_t y, size_t pitch) {
      require(x + copy->WidthInBytes <= pitch && pitch <= largest_pitch, CUDA_ERROR_INVALID_VALUE,
              "a pitch of %zu for rows of %zu bytes", pitch, copy->WidthInBytes);
      return Rows{base + y * pitch + x, pitch};
    };
    copy_rows(current_stream(stream),
              rows(copy->dstDevice, copy->dstXInBytes, copy->dstY, copy->dstPitch),
              rows(copy->srcDevice, copy->srcXInBytes, copy->srcY, copy->srcPitch),
              copy->WidthInBytes, copy->Height);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle) {
  return call([&] {
    Stream& stream = current_stream(handle);
    if (bytes == 0) return;
    check_operand(to, bytes, "writes");
    submit(stream, {"a fill", [=] {
                      acquire_for_copy(to, bytes, Use::write);
                      std::memset(pointer(to), value, bytes);
                    }});
  });
}
}

}  // namespace standin
