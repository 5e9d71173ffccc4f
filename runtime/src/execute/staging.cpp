#include "execute/staging.h"

#include <algorithm>
#include <cstring>

namespace vkd {
namespace {

constexpr uint64_t kFillPiece = uint64_t{4} << 20;

void invalidate_mapped(const std::vector<Span>& spans) {
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->before_host_read(span.offset, span.nbytes);
  }
}

}  // namespace

Staging::Staging(Device& device, Stream& stream, uint64_t nbytes)
    : device_(device),
      stream_(stream),
      buffer_(std::make_unique<Buffer>(device, std::min(nbytes, kMaxAllocation), Home::kHost)),
      fill_site_(device) {}

void Staging::grow(std::unique_ptr<Buffer>& buffer, uint64_t nbytes, Home home) {
  if (nbytes <= buffer->nbytes) return;
  stream_.finish();
  // By half at least, so that sizes that creep up do not allocate every time.
  const uint64_t ahead = std::min(buffer->nbytes + buffer->nbytes / 2, kMaxAllocation / 2);
  buffer = std::make_unique<Buffer>(device_, std::max(nbytes, ahead), home);
}

// Sets `pointers_`, and `transfers_` from staging to the spans that are not mapped.
void Staging::stage(const std::vector<Span>& spans) {
  uint64_t total = 0;
  for (const Span& span : spans) total += span.buffer->mapped ? 0 : align_up(span.nbytes);
  grow(buffer_, total, Home::kHost);
  pointers_.clear();
  transfers_.clear();
  used_ = 0;
  for (const Span& span : spans) {
    Span visible = span;
    if (!span.buffer->mapped) {
      visible = buffer_->span(used_, span.nbytes);
      used_ += align_up(span.nbytes);
      device_.counters.copied_bytes += span.nbytes;
      transfers_.push_back({visible, span});
    }
    pointers_.push_back(visible.buffer->mapped + visible.offset);
  }
}

const std::vector<uint8_t*>& Staging::begin_write(const std::vector<Span>& spans) {
  stream_.finish();
  stage(spans);
  // Wider ranges are flushed afterwards, which must not undo what the device wrote to them.
  invalidate_mapped(spans);
  return pointers_;
}

void Staging::end_write(const std::vector<Span>& spans, Recording& site) {
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->after_host_write(span.offset, span.nbytes);
  }
  buffer_->after_host_write(0, used_);
  stream_.copy(site, transfers_);
}

const std::vector<uint8_t*>& Staging::begin_read(const std::vector<Span>& spans, Recording& site) {
  stage(spans);
  for (Transfer& transfer : transfers_) std::swap(transfer.source, transfer.destination);
  stream_.copy(site, transfers_);
  return pointers_;
}

void Staging::end_read(const std::vector<Span>& spans) {
  stream_.finish();
  buffer_->before_host_read(0, used_);
  invalidate_mapped(spans);
}

const uint8_t* Staging::read(const Span& span, Recording& site) {
  one_[0] = span;
  const uint8_t* const bytes = begin_read(one_, site)[0];
  end_read(one_);
  return bytes;
}

void Staging::fill(const Span& span, const std::vector<uint8_t>& pattern) {
  const uint64_t piece_bytes = std::max(buffer_->nbytes / kAlignment * kAlignment, kFillPiece);
  for (uint64_t done = 0; done < span.nbytes; done += piece_bytes) {
    const uint64_t nbytes = std::min(piece_bytes, span.nbytes - done);
    one_[0] = {span.buffer, span.offset + done, nbytes};
    uint8_t* destination = begin_write(one_)[0];
    for (uint64_t at = 0; at < nbytes;) {
      const uint64_t phase = (done + at) % pattern.size();
      const uint64_t count = std::min(pattern.size() - phase, nbytes - at);
      std::memcpy(destination + at, pattern.data() + phase, count);
      at += count;
    }
    end_write(one_, fill_site_);
  }
  stream_.finish();
}

}  // namespace vkd
