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

Entrance::Entrance(const Tables<schema::Port>& ports, std::string role, Device& device)
    : tensors(ports.size()),
      ports_(ports),
      role_(std::move(role)),
      site_(device),
      bound_(device, role_) {}

void Entrance::admit(Scalars& scalars) {
  for (uint32_t i = 0; i < ports_.size(); ++i) admit(*ports_.Get(i), tensors[i], scalars);
}

void Entrance::admit(const schema::Port& port, const vkd_tensor& tensor, Scalars& scalars) const {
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
  if (tensor.buffer) return bound_.verify(port, tensor, tensor);
  if (nbytes_of(tensor) != 0 && !tensor.data) refuse("no data");
  if (!port.place()) {
    expect(scalars.bind(port.scalar(), read_number(dtype, tensor.data)),
           "a number has no variable");
  }
}

void Entrance::store(Memories& memories) {
  for (const schema::Port* port : ports_) {
    if (port->place()) memories.reserve(*port->place());
  }
  spans_.clear();
  bound_.clear();
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    if (!ports_.Get(i)->place()) continue;
    const Span span = memories.resolve(*ports_.Get(i)->place());
    expect(span.nbytes == nbytes_of(tensors[i]), "a tensor does not match its range");
    if (tensors[i].buffer) {
      bound_.add_input(tensors[i], span);
    } else {
      spans_.push_back(span);
    }
  }
  auto pointer = memories.begin_write(spans_).begin();
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    if (!ports_.Get(i)->place() || tensors[i].buffer) continue;
    vkd_tensor stored = tensors[i];
    const Strides strides = dense_strides(stored, ports_.Get(i)->dim_order()->data());
    stored.strides = strides.data();
    stored.data = *pointer++;
    copy_elements(tensors[i], stored);
  }
  memories.end_write(spans_, site_);
  bound_.enqueue(memories.stream());
}

Exit::Exit(const Tables<schema::Port>& ports, Device& device)
    : destinations(ports.size()),
      ports_(ports),
      tensors_(ports.size()),
      strides_(ports.size()),
      numbers_(ports.size()),
      site_(device),
      bound_(device, "output") {}

void require_match(const vkd_tensor& output, const vkd_tensor& value, size_t index) {
  const bool matches = output.dtype == value.dtype && output.rank == value.rank &&
                       std::equal(value.shape, value.shape + value.rank, output.shape);
  if (!matches || (!output.data && nbytes_of(value) != 0)) {
    fail(VKD_INVALID_ARGUMENT, "output ", index, " needs room for ", dtype_info(value.dtype).name,
         " of shape ", shape_text(value));
  }
}

void Exit::verify_destination(uint32_t index, const vkd_tensor& value) const {
  const vkd_tensor& destination = destinations[index];
  if (destination.buffer) {
    bound_.verify(*ports_.Get(index), destination, value);
  } else if (destination.data) {
    require_match(destination, value, index);
  }
}

void Exit::verify_fixed_destinations() const {
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    const auto &low = *ports_.Get(i)->min_shape(), &high = *ports_.Get(i)->max_shape();
    if (!std::equal(low.begin(), low.end(), high.begin())) continue;
    vkd_tensor value{};
    value.dtype = static_cast<int32_t>(ports_.Get(i)->dtype());
    value.rank = low.size();
    std::copy(low.begin(), low.end(), value.shape);
    verify_destination(i, value);
  }
}

const std::vector<vkd_tensor>& Exit::fetch(Scalars& scalars, Memories& memories) {
  spans_.clear();
  bound_.clear();
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    const schema::Port& port = *ports_.Get(i);
    vkd_tensor& tensor = tensors_[i];
    tensor.struct_size = sizeof tensor;
    tensor.dtype = static_cast<int32_t>(port.dtype());
    tensor.rank = port.shape()->size();
    for (uint32_t axis = 0; axis < tensor.rank; ++axis) {
      tensor.shape[axis] = static_cast<int64_t>(scalars.size(port.shape()->Get(axis)));
    }
    tensor.data = nullptr;
    verify_destination(i, tensor);
    if (port.place()) {
      const Span span = memories.resolve(*port.place());
      expect(span.nbytes == nbytes_of(tensor), "a tensor does not match its range");
      if (destinations[i].buffer) {
        bound_.add_output(destinations[i], span);
      } else {
        spans_.push_back(span);
      }
    } else {
      tensor.data = &numbers_[i];
      write_number(tensor.dtype, scalars.get(port.scalar()), tensor.data);
    }
    strides_[i] = dense_strides(tensor, port.dim_order()->data());
    tensor.strides = strides_[i].data();
  }
  bound_.enqueue(memories.stream());
  auto pointer = memories.read(spans_, site_).begin();
  for (uint32_t i = 0; i < ports_.size(); ++i) {
    if (ports_.Get(i)->place() && !destinations[i].buffer) tensors_[i].data = *pointer++;
  }
  return tensors_;
}

}  // namespace vkd
