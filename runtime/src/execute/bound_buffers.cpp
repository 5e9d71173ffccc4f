#include "execute/bound_buffers.h"

#include <cstring>

#include "memory/tensors.h"

namespace vkd {

void BoundBuffers::verify(const schema::Port& port, const vkd_tensor& bound,
                          const vkd_tensor& value) const {
  const auto refuse = [&](const auto&... parts) {
    fail(VKD_INVALID_ARGUMENT, role_, " '", text(port.name()), "' is in a buffer, ", parts...);
  };
  if (!device_.is_borrowed()) refuse("which needs a module that was loaded with vulkan_device");
  if (!port.place()) refuse("but it is a plain number, which needs data");
  if (bound.data) refuse("and has data too");
  const uint64_t nbytes = nbytes_of(value);
  if (!lies_within(bound.buffer_offset, nbytes, bound.buffer_nbytes)) {
    refuse("of ", bound.buffer_nbytes, " bytes, and needs ", nbytes, " from offset ",
           bound.buffer_offset);
  }
  const Strides needed = dense_strides(value, port.dim_order()->data());
  const Strides row_major = dense_strides(value, nullptr);
  const int64_t* strides = bound.strides ? bound.strides : row_major.data();
  for (uint32_t axis = 0; nbytes != 0 && axis < value.rank; ++axis) {
    if (value.shape[axis] == 1 || strides[axis] == needed[axis]) continue;
    std::string list;
    for (uint32_t each = 0; each < value.rank; ++each) list_item(list, concat(needed[each]));
    refuse("so it must be dense in its dim_order, with the strides [", list, "]");
  }
}

void BoundBuffers::clear() {
  transfers_.clear();
  buffers_.clear();
}

Span BoundBuffers::borrow(const vkd_tensor& bound, uint64_t nbytes) {
  VkBuffer handle;  // a pointer or an integer, by platform, and 64 bits on all
  std::memcpy(&handle, &bound.buffer, sizeof bound.buffer);
  return buffers_.emplace_back(device_, bound.buffer_nbytes, handle)
      .span(bound.buffer_offset, nbytes);
}

void BoundBuffers::add_input(const vkd_tensor& bound, const Span& place) {
  transfers_.push_back({borrow(bound, place.nbytes), place});
}

void BoundBuffers::add_output(const vkd_tensor& bound, const Span& place) {
  const Span span = borrow(bound, place.nbytes);
  for (const auto& [source, other] : transfers_) {
    if (other.buffer->handle() == span.buffer->handle() &&
        span.overlaps({span.buffer, other.offset, other.nbytes})) {
      fail(VKD_INVALID_ARGUMENT, "two outputs overlap in their buffer");
    }
  }
  transfers_.push_back({place, span});
}

}  // namespace vkd
