#include "execute/ports.h"

#include <algorithm>

namespace vkd {
namespace {

std::string expected_shape(const schema::Port& port) {
  std::string sizes;
  for (uint32_t axis = 0; axis < port.shape()->size(); ++axis) {
    const int64_t low = port.min_shape()->Get(axis), high = port.max_shape()->Get(axis);
    list_item(sizes, low == high ? concat(low)
                     : high < 0  ? concat(low, " or more")
                                 : concat(low, " to ", high));
  }
  return concat("[", sizes, "]");
}

}  // namespace

Entrance::Entrance(const Transport& transport, Placement& placement, std::string role)
    : with_(transport),
      placement_(placement),
      role_(std::move(role)),
      site_(transport.device),
      buffer_site_(transport.device) {}

void Entrance::admit() {
  for (size_t i = 0; i < placement_.incoming_count(); ++i) admit(i);
}

void Entrance::admit(size_t index) const {
  const schema::Port& port = placement_.port(index);
  const vkd_tensor& tensor = placement_.tensors[index];
  Scalars& scalars = with_.scalars;
  const auto refuse = [&](const auto&... parts) {
    fail(VKD_INVALID_INPUT, role_, " '", text(port.name()), "' has ", parts...);
  };
  const auto dtype = static_cast<int32_t>(port.dtype());
  if (tensor.dtype != dtype) {
    const char* came = dtype_info(tensor.dtype).name;
    refuse("dtype ", came ? came : "unknown", ", expected ", dtype_info(dtype).name);
  }
  if (tensor.rank > VKD_MAX_RANK) refuse("rank ", tensor.rank, ", expected ", expected_shape(port));

  bool fits = tensor.rank == port.shape()->size();
  for (uint32_t axis = 0; fits && axis < tensor.rank; ++axis) {
    const int64_t size = tensor.shape[axis], high = port.max_shape()->Get(axis);
    const uint32_t scalar = port.shape()->Get(axis);
    fits = size >= port.min_shape()->Get(axis) && (high < 0 || size <= high) &&
           (scalars.bind(scalar, Number::of(size)) || scalars.get(scalar).as_integer() == size);
  }
  if (!fits) refuse("shape ", shape_text(tensor), ", expected ", expected_shape(port));
  if (tensor.buffer) return placement_.verify_buffer(index, role_, tensor);
  if (nbytes_of(tensor) != 0 && !tensor.data) refuse("no data");
  if (!port.place()) {
    expect(scalars.bind(port.scalar(), read_number(dtype, tensor.data)),
           "a number has no variable");
  }
}

void Entrance::put(size_t index, uint8_t* place) const {
  vkd_tensor stored = placement_.tensors[index];
  const Strides strides = dense_strides(stored, placement_.port(index).dim_order()->data());
  stored.strides = strides.data();
  stored.data = place;
  copy_elements(placement_.tensors[index], stored);
}

void Entrance::store() {
  const size_t count = placement_.incoming_count();
  for (size_t i = 0; i < count; ++i) {
    if (const auto* range = placement_.port(i).place()) with_.memories.reserve(*range);
  }
  staged_.clear();
  spans_.clear();
  transfers_.clear();
  for (size_t i = 0; i < count; ++i) {
    if (!placement_.port(i).place()) continue;
    const Span planned = with_.memories.resolve(*placement_.port(i).place());
    expect(planned.nbytes == nbytes_of(placement_.tensors[i]), "a tensor does not match its range");
    const Span span = placement_.place(i, planned);
    if (span.buffer->is_borrowed()) continue;
    if (placement_.tensors[i].buffer) {
      transfers_.push_back({placement_.borrow(i, span.nbytes), span});
      with_.device.counters.copied_bytes += span.nbytes;
    } else if (span.buffer != planned.buffer) {
      // Not through staging, which would discard what the caller has put into the slot.
      put(i, span.buffer->mapped + span.offset);
      span.buffer->after_host_write(span.offset, span.nbytes);
    } else {
      staged_.push_back(i);
      spans_.push_back(span);
    }
  }
  const std::vector<uint8_t*>& places = with_.staging.begin_write(spans_);
  for (size_t n = 0; n < staged_.size(); ++n) put(staged_[n], places[n]);
  with_.staging.end_write(spans_, site_);
  with_.stream.copy(buffer_site_, transfers_);
}

Exit::Exit(const Transport& transport, Placement& placement)
    : values(placement.tensors.size() - placement.incoming_count()),
      with_(transport),
      placement_(placement),
      strides_(values.size()),
      numbers_(values.size()),
      site_(transport.device),
      buffer_site_(transport.device) {}

void require_match(const vkd_tensor& output, const vkd_tensor& value, size_t index) {
  const bool matches = output.dtype == value.dtype && output.rank == value.rank &&
                       std::equal(value.shape, value.shape + value.rank, output.shape);
  if (!matches || (!output.data && nbytes_of(value) != 0)) {
    fail(VKD_INVALID_ARGUMENT, "output ", index, " needs room for ", dtype_info(value.dtype).name,
         " of shape ", shape_text(value));
  }
}

void Exit::verify_destination(size_t index, const vkd_tensor& value) const {
  const vkd_tensor& destination = placement_.tensors[position_of(index)];
  if (destination.buffer) {
    placement_.verify_buffer(position_of(index), "output", value);
  } else if (destination.data) {
    require_match(destination, value, index);
  }
}

void Exit::verify_fixed_destinations() const {
  for (size_t i = 0; i < values.size(); ++i) {
    const schema::Port& port = placement_.port(position_of(i));
    const auto &low = *port.min_shape(), &high = *port.max_shape();
    if (!std::equal(low.begin(), low.end(), high.begin())) continue;
    vkd_tensor value{};
    value.dtype = static_cast<int32_t>(port.dtype());
    value.rank = low.size();
    std::copy(low.begin(), low.end(), value.shape);
    verify_destination(i, value);
  }
}

void Exit::send_to_buffer(size_t index, const Span& place) {
  Span span = placement_.borrow(position_of(index), place.nbytes);
  if (place.buffer->is_borrowed()) {
    span.nbytes = align_up(span.nbytes, kVectorBytes);
  } else {
    transfers_.push_back({place, span});
    with_.device.counters.copied_bytes += span.nbytes;
  }
  for (const Span& other : lent_) {
    if (other.buffer->handle() == span.buffer->handle() &&
        span.overlaps({span.buffer, other.offset, other.nbytes})) {
      fail(VKD_INVALID_ARGUMENT, "two outputs overlap in their buffer");
    }
  }
  lent_.push_back(span);
}

void Exit::send() {
  spans_.clear();
  lent_.clear();
  transfers_.clear();
  const auto is_lent = [&](size_t i) { return placement_.tensors[position_of(i)].buffer != 0; };
  for (size_t i = 0; i < values.size(); ++i) {
    const schema::Port& port = placement_.port(position_of(i));
    vkd_tensor& value = values[i];
    value.struct_size = sizeof value;
    value.dtype = static_cast<int32_t>(port.dtype());
    value.rank = port.shape()->size();
    for (uint32_t axis = 0; axis < value.rank; ++axis) {
      value.shape[axis] = static_cast<int64_t>(with_.scalars.size(port.shape()->Get(axis)));
    }
    value.data = nullptr;
    verify_destination(i, value);
    if (port.place()) {
      const Span span = placement_.place(position_of(i), with_.memories.resolve(*port.place()));
      expect(span.nbytes == nbytes_of(value), "a tensor does not match its range");
      is_lent(i) ? send_to_buffer(i, span) : spans_.push_back(span);
    } else {
      value.data = &numbers_[i];
      write_number(value.dtype, with_.scalars.get(port.scalar()), value.data);
    }
    strides_[i] = dense_strides(value, port.dim_order()->data());
    value.strides = strides_[i].data();
  }
  with_.stream.copy(buffer_site_, transfers_);
  auto pointer = with_.staging.begin_read(spans_, site_).begin();
  for (size_t i = 0; i < values.size(); ++i) {
    if (placement_.port(position_of(i)).place() && !is_lent(i)) values[i].data = *pointer++;
  }
}

}  // namespace vkd
