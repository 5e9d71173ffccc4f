// Copies between a program's memories and the VkBuffers that the application binds for one run.
#pragma once

#include <list>

#include "execute/stream.h"

namespace vkd {

class BoundBuffers {
 public:
  // `role` names the ports in messages, such as "input".
  BoundBuffers(Device& device, std::string role)
      : device_(device), role_(std::move(role)), site_(device) {}

  // Throws unless a value of the dtype and shape of `value` can be copied as `bound` describes.
  void verify(const schema::Port& port, const vkd_tensor& bound, const vkd_tensor& value) const;

  void clear();
  // For tensors that are verified. `place` is the port's.
  void add_input(const vkd_tensor& bound, const Span& place);
  void add_output(const vkd_tensor& bound, const Span& place);
  void enqueue(Stream& stream) { stream.copy(site_, transfers_); }

 private:
  Span borrow(const vkd_tensor& bound, uint64_t nbytes);

  Device& device_;
  const std::string role_;
  // Borrowed afresh for each run: a handle that is seen again may name a new buffer.
  std::list<Buffer> buffers_;
  std::vector<Transfer> transfers_;
  Recording site_;
};

}  // namespace vkd
