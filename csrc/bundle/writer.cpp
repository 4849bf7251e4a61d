#include "bundle/writer.h"

#include <cstring>
#include <map>

#include "bundle/crc32.h"
#include "bundle/digest.h"

namespace ferrule::bundle {
namespace {

using Bytes = std::span<const std::byte>;

// Gives a tensor's elements anew each time, so that no unpacked weights need be kept.
using Elements = std::function<TensorPointer()>;

Bytes bytes_of(const Tensor& tensor) {
  return {tensor.memory.get(), static_cast<size_t>(tensor.bytes())};
}

class OutputFile {
 public:
  explicit OutputFile(Sink sink) : sink_(sink) {}

  Extent append(Bytes bytes) { return append(bytes, crc32(bytes)); }

  // Equal elements are written once.
  Extent store(const Elements& elements) {
    const TensorPointer tensor = elements();
    const Bytes bytes = bytes_of(*tensor);
    const uint32_t checksum = crc32(bytes);
    std::vector<Stored>& alike = stored_[{bytes.size(), checksum}];
    for (const Stored& earlier : alike) {
      if (std::ranges::equal(bytes, bytes_of(*earlier.elements()))) return earlier.extent;
    }
    alike.push_back({append(bytes, checksum), elements});
    return alike.back().extent;
  }

 private:
  struct Stored {
    Extent extent;
    Elements elements;
  };

  Extent append(Bytes bytes, uint32_t checksum) {
    if (!bytes.empty()) sink_(bytes);
    const int64_t size = std::ssize(bytes);
    return {std::exchange(end_, end_ + size), size, checksum};
  }

  Sink sink_;
  int64_t end_ = 0;
  std::map<std::pair<size_t, uint32_t>, std::vector<Stored>> stored_;
};

// Of one description.
class Encoder {
 public:
  explicit Encoder(OutputFile& file) : file_(file) {}

  Extent finish(bool allows_quick_methods, const Description& description) && {
    put(allows_quick_methods);
    put(description);
    return file_.append(std::as_bytes(std::span(words_)));
  }

 private:
  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  void put(T number) {
    words_.push_back(static_cast<int64_t>(number));
  }

  void put(double number) { put(std::bit_cast<int64_t>(number)); }

  void put(const std::string& text) {
    put(text.size());
    const size_t start = words_.size();
    words_.resize(start + ceil_div(std::ssize(text), sizeof(int64_t)));
    std::memcpy(words_.data() + start, text.data(), text.size());
  }

  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }

  template <class... Types>
  void put(const std::variant<Types...>& choice) {
    put(choice.index());
    std::visit([this](const auto& value) { this->put(value); }, choice);
  }

  template <Record T>
  void put(const T& record) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, fields_of(record));
  }

  template <class T>
  void put(const std::shared_ptr<T>& pointer) {
    put(*pointer);
  }

  void put(const PlannedSegment& planned) { put(planned.segment()); }

  void put(const Attributes& attributes) {
    put(attributes.values().size());
    for (const auto& [name, value] : attributes.values()) put(name), put(value);
  }

  void put(const TensorPointer& tensor) {
    if (put_number(tensor.get(), tensors_))
      put_elements(tensor->dtype, tensor->shape, [tensor] { return tensor; });
  }

  void put(const std::shared_ptr<Weights>& weights) {
    if (!put_number(weights.get(), weights_)) return;
    const Layout plain = Layout::dense(weights->layout().dtype, weights->layout().shape);
    put_elements(plain.dtype, plain.shape, [=] {
      TensorPointer tensor = make_host_tensor(plain.dtype, plain.shape);
      weights->copy_to(plain, tensor->memory.get());
      return tensor;
    });
  }

  // Returns whether this is its first use.
  bool put_number(const void* pointer, std::map<const void*, size_t>& numbers) {
    const auto [entry, is_new] = numbers.try_emplace(pointer, numbers.size());
    put(entry->second);
    return is_new;
  }

  void put_elements(DType dtype, const Dims& shape, const Elements& elements) {
    put(dtype);
    put(shape);
    put(file_.store(elements));
  }

  OutputFile& file_;
  std::vector<int64_t> words_;
  std::map<const void*, size_t> tensors_ = {{nullptr, 0}}, weights_ = {{nullptr, 0}};
};

}  // namespace

void write_program(Sink sink, bool allows_quick_methods, const Description& without_bfloat16,
                   const Description* with_bfloat16) {
  OutputFile file(sink);
  const Header header = {kMagic, kSourceDigest};
  file.append(std::as_bytes(std::span(&header, 1)));
  const Extent plain = Encoder(file).finish(allows_quick_methods, without_bfloat16);
  Trailer trailer = {plain, plain, 0};
  if (with_bfloat16)
    trailer.with_bfloat16 = Encoder(file).finish(allows_quick_methods, *with_bfloat16);
  trailer.checksum = crc32(trailer.summed());
  file.append(std::as_bytes(std::span(&trailer, 1)));
}

}  // namespace ferrule::bundle
