#include "execute/placement.h"

#include "memory/tensors.h"

namespace vkd {

Placement::Placement(const Tables<schema::Port>& incoming, const Tables<schema::Port>& outgoing,
                     Device& device)
    : tensors(incoming.size() + outgoing.size()),
      slots(tensors.size()),
      in_place_usages(tensors.size()),
      incoming_(incoming),
      outgoing_(outgoing),
      device_(device),
      borrowed_(tensors.size()) {}

const schema::Port& Placement::port(size_t position) const {
  const auto index = static_cast<uint32_t>(position);
  return *(index < incoming_.size() ? incoming_[index] : outgoing_[index - incoming_.size()]);
}

void Placement::begin() {
  for (std::optional<Buffer>& buffer : borrowed_) buffer.reset();
}

void Placement::verify_buffer(size_t position, const std::string& role,
                              const vkd_tensor& value) const {
  const schema::Port& its = port(position);
  const vkd_tensor& lent = tensors[position];
  const auto refuse = [&](const auto&... parts) {
    fail(VKD_INVALID_ARGUMENT, role, " '", text(its.name()), "' is in a buffer, ", parts...);
  };
  if (!device_.is_borrowed()) refuse("which needs a module that was loaded with vulkan_device");
  if (!its.place()) refuse("but it is a plain number, which needs data");
  if (lent.data) refuse("and has data too");
  const uint64_t nbytes = nbytes_of(value);
  if (!lies_within(lent.buffer_offset, nbytes, lent.buffer_nbytes)) {
    refuse("of ", lent.buffer_nbytes, " bytes, and needs ", nbytes, " from offset ",
           lent.buffer_offset);
  }
  const Strides needed = dense_strides(value, its.dim_order()->data());
  vkd_tensor as_lent = value;
  as_lent.strides = lent.strides;
  if (has_layout(as_lent, needed.data())) return;
  std::string list;
  for (uint32_t axis = 0; axis < value.rank; ++axis) list_item(list, concat(needed[axis]));
  refuse("so it must be dense in its dim_order, with the strides [", list, "]");
}

bool Placement::is_in_place(size_t position, uint64_t nbytes) const {
  const vkd_tensor& lent = tensors[position];
  const VkBufferUsageFlags usage = in_place_usages[position];
  const Span whole{nullptr, lent.buffer_offset, align_up(nbytes, kVectorBytes)};
  if (!device_.is_borrowed() || usage == 0 || (lent.buffer_usage & usage) != usage || nbytes == 0 ||
      whole.offset % kAlignment != 0 ||
      !lies_within(whole.offset, whole.nbytes, lent.buffer_nbytes)) {
    return false;
  }
  for (size_t i = 0; position >= incoming_.size() && i < incoming_.size(); ++i) {
    const vkd_tensor& input = tensors[i];
    if (input.buffer != lent.buffer) continue;
    if (whole.overlaps({nullptr, input.buffer_offset, nbytes_of(input)})) return false;
  }
  return true;
}

Span Placement::borrow(size_t position, uint64_t nbytes) {
  const vkd_tensor& lent = tensors[position];
  const uint64_t usage = lent.buffer_usage & in_place_usages[position];
  if (!borrowed_[position]) {
    borrowed_[position].emplace(device_, lent, usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT);
  }
  return borrowed_[position]->span(lent.buffer_offset, nbytes);
}

Span Placement::place(size_t position, const Span& planned) {
  expect(position < tensors.size(), "a range names a port that is missing");
  if (tensors[position].buffer) {
    return is_in_place(position, planned.nbytes) ? borrow(position, planned.nbytes) : planned;
  }
  const Span& slot = slots[position];
  if (!slot.buffer) return planned;
  expect(planned.nbytes <= slot.nbytes, "a tensor is larger than its bound");
  return {slot.buffer, slot.offset, planned.nbytes};
}

}  // namespace vkd
