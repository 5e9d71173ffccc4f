// Moves values between the program and its caller or a host operator.
#pragma once

#include "execute/memories.h"
#include "execute/placement.h"
#include "memory/tensors.h"

namespace vkd {

// What moving a value takes.
struct Transport {
  Device& device;
  Stream& stream;
  Staging& staging;
  Memories& memories;
  Scalars& scalars;
};

// One place in a program where values come in.
class Entrance {
 public:
  // `role` names the ports in messages, such as "input".
  Entrance(const Transport& transport, Placement& placement, std::string role);

  // Refuses a wrong dtype, rank or fixed size, and sets the variables that the rest stand for.
  void admit();
  void store();

 private:
  void admit(size_t index) const;
  void put(size_t index, uint8_t* place) const;

  const Transport& with_;
  Placement& placement_;
  const std::string role_;
  std::vector<size_t> staged_;  // indices, beside their `spans_`
  std::vector<Span> spans_;
  std::vector<Transfer> transfers_;  // from the application's buffers
  Recording site_, buffer_site_;
};

// One place in a program where values go out.
class Exit {
 public:
  Exit(const Transport& transport, Placement& placement);

  // Refuses a destination that cannot take its value, where the port's shape is fixed.
  void verify_fixed_destinations() const;
  // Queues the copies. A value whose destination is a buffer goes there, and has no data.
  void send();
  // Waits for the values' data, which lasts until the memories are next used.
  void await() { with_.staging.end_read(spans_); }

  std::vector<vkd_tensor> values;

 private:
  size_t position_of(size_t index) const { return placement_.incoming_count() + index; }
  void verify_destination(size_t index, const vkd_tensor& value) const;
  void send_to_buffer(size_t index, const Span& place);

  const Transport& with_;
  Placement& placement_;
  std::vector<Strides> strides_;
  std::vector<uint64_t> numbers_;
  std::vector<Span> spans_;
  std::vector<Span> lent_;  // each output's range of the application's buffers
  std::vector<Transfer> transfers_;
  Recording site_, buffer_site_;
};

// A method or a host operator: values cross it both ways.
struct Boundary {
  Boundary(const Transport& transport, const Tables<schema::Port>& incoming,
           const Tables<schema::Port>& outgoing, std::string role)
      : placement(incoming, outgoing, transport.device),
        entrance(transport, placement, std::move(role)),
        exit(transport, placement) {}

  Placement placement;
  Entrance entrance;
  Exit exit;
};

// Throws unless the host memory of `output` has the dtype and shape of `value`.
void require_match(const vkd_tensor& output, const vkd_tensor& value, size_t index);

}  // namespace vkd
