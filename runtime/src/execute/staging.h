// The host's way into and out of the device's memory.
#pragma once

#include "execute/stream.h"

namespace vkd {

class Staging {
 public:
  Staging(Device& device, Stream& stream, uint64_t nbytes);

  // Waits for the device, and gives a place on the host for each span: the span itself where it is
  // mapped, and staging otherwise. What the caller puts there, `end_write` sends on.
  const std::vector<uint8_t*>& begin_write(const std::vector<Span>& spans);
  void end_write(const std::vector<Span>& spans, Recording& site);
  // Gives the places where each span's bytes will be, once `end_read` has waited for the device.
  // They last until the next read or write.
  const std::vector<uint8_t*>& begin_read(const std::vector<Span>& spans, Recording& site);
  void end_read(const std::vector<Span>& spans);
  const uint8_t* read(const Span& span, Recording& site);
  // Has these numbers come along with each `begin_read`, so that a `read` of one needs no
  // submission. Each must be read only right after a run's inputs have been written.
  void mirror(std::vector<Span> numbers);
  // Fills a span with a pattern, over and over.
  void fill(const Span& span, const std::vector<uint8_t>& pattern);

  // Replaces a buffer that is too small. Its contents, and spans into it, are then void.
  void grow(std::unique_ptr<Buffer>& buffer, uint64_t nbytes, Home home);

 private:
  void stage(const std::vector<Span>& spans);
  void stage_read(const std::vector<Span>& spans);
  Span mirror_of(size_t index) const;

  Device& device_;
  Stream& stream_;
  std::unique_ptr<Buffer> buffer_;
  Recording fill_site_;
  std::vector<Span> mirrored_;
  std::unique_ptr<Buffer> mirror_;
  bool is_mirror_current_ = false;
  // Kept between calls so that a run allocates nothing.
  std::vector<Span> one_{1};
  std::vector<uint8_t*> pointers_;
  std::vector<Transfer> transfers_;
  uint64_t used_ = 0;
};

}  // namespace vkd
