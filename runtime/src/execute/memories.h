// The memories of a program, and the host's way into and out of them.
#pragma once

#include "execute/stream.h"

namespace vkd {

class Memories {
 public:
  Memories(const schema::Program& program, Scalars& scalars, Device& device, Stream& stream);

  // Throws if the range lies outside its memory.
  Span resolve(const schema::Range& range);
  // Grows a growable memory to hold the range. Its contents, and spans into it, are then void.
  void reserve(const schema::Range& range);

  // Waits for the device, and gives a place on the host for each span: the span itself where it is
  // mapped, and staging otherwise. What the caller puts there, `end_write` sends on.
  const std::vector<uint8_t*>& begin_write(const std::vector<Span>& spans);
  void end_write(const std::vector<Span>& spans, Recording& site);
  // Waits for the device, and gives each span's bytes. They last until the next read or write.
  const std::vector<uint8_t*>& read(const std::vector<Span>& spans, Recording& site);

  // What the memories that live on the device need, before any grows.
  uint64_t planned_device_bytes() const;
  // Allocates, and sets constants and state, keeping what `reset` needs.
  void initialize(File& file);
  void reset();
  // Fills a span with a pattern, over and over.
  void fill(const Span& span, const std::vector<uint8_t>& pattern);

  uint64_t nbytes() const;
  Stream& stream() const { return stream_; }

 private:
  void grow(std::unique_ptr<Buffer>& buffer, uint64_t nbytes, Home home);
  void stage(const std::vector<Span>& spans);

  const schema::Program& program_;
  Scalars& scalars_;
  Device& device_;
  Stream& stream_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::unique_ptr<Buffer> staging_;
  std::vector<std::pair<Span, std::vector<uint8_t>>> state_;
  Recording fill_site_;
  // Kept between calls so that a run allocates nothing.
  std::vector<uint8_t*> pointers_;
  std::vector<Transfer> transfers_;
};

}  // namespace vkd
