// Where the values that cross a boundary lie in one run. Most lie in the arena, as planned. A
// movable port may lie in its slot or in the application's buffer, and so needs no copy.
#pragma once

#include <optional>

#include "format/schema.h"
#include "memory/buffer.h"

namespace vkd {

// Positions count the ports that come in, and then those that go out.
class Placement {
 public:
  Placement(const Tables<schema::Port>& incoming, const Tables<schema::Port>& outgoing,
            Device& device);

  // Once `tensors` are set for a run. A handle that is seen again may name a new buffer.
  void begin();
  // `planned` is the port's range in the arena.
  Span place(size_t position, const Span& planned);
  // The range of the application's buffer, for a tensor that has passed `verify_buffer`.
  Span borrow(size_t position, uint64_t nbytes);
  // Throws unless a value of the dtype and shape of `value` can lie as the tensor describes.
  void verify_buffer(size_t position, const std::string& role, const vkd_tensor& value) const;

  const schema::Port& port(size_t position) const;
  size_t incoming_count() const { return incoming_.size(); }

  std::vector<vkd_tensor> tensors;  // as the caller describes them
  // These two are set for a method only.
  std::vector<Span> slots;
  std::vector<VkBufferUsageFlags> in_place_usages;

 private:
  bool is_in_place(size_t position, uint64_t nbytes) const;

  const Tables<schema::Port>&incoming_, &outgoing_;
  Device& device_;
  std::vector<std::optional<Buffer>> borrowed_;
};

}  // namespace vkd
