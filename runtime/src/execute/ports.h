// Moves values between the program and its caller or a host operator.
#pragma once

#include "execute/bound_buffers.h"
#include "execute/memories.h"
#include "memory/tensors.h"

namespace vkd {

// One place in a program where values come in.
class Entrance {
 public:
  // `role` names the ports in messages, such as "input".
  Entrance(const Tables<schema::Port>& ports, std::string role, Device& device);

  // Refuses a wrong dtype, rank or fixed size, and sets the variables that the rest stand for.
  void admit(Scalars& scalars);
  void store(Memories& memories);

  std::vector<vkd_tensor> tensors;  // set by the user of this class, one per port

 private:
  void admit(const schema::Port& port, const vkd_tensor& tensor, Scalars& scalars) const;

  const Tables<schema::Port>& ports_;
  const std::string role_;
  std::vector<Span> spans_;
  Recording site_;
  BoundBuffers bound_;
};

// One place in a program where values go out.
class Exit {
 public:
  Exit(const Tables<schema::Port>& ports, Device& device);

  // Refuses a destination that cannot take its value, where the port's shape is fixed.
  void verify_fixed_destinations() const;
  // Waits for the values. They last until the memories are next used. One whose destination is a
  // buffer is copied there, and has no data.
  const std::vector<vkd_tensor>& fetch(Scalars& scalars, Memories& memories);

  std::vector<vkd_tensor> destinations;  // may be set by the user of this class, one per port

 private:
  void verify_destination(uint32_t index, const vkd_tensor& value) const;

  const Tables<schema::Port>& ports_;
  std::vector<vkd_tensor> tensors_;
  std::vector<Strides> strides_;
  std::vector<uint64_t> numbers_;
  std::vector<Span> spans_;
  Recording site_;
  BoundBuffers bound_;
};

// Throws unless the host memory of `output` has the dtype and shape of `value`.
void require_match(const vkd_tensor& output, const vkd_tensor& value, size_t index);

}  // namespace vkd
