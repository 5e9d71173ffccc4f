#include "execute/staging.h"

#include <algorithm>
#include <cstring>

namespace vkd {
namespace {

constexpr uint64_t kFillPiece = uint64_t{4} << 20;
// A mirror starts with a word that is set. The device copies that to the stamp when it copies the
// numbers, and each write clears the stamp. So a run that ends early leaves none.
constexpr uint64_t kStampBytes = 4, kStampOffset = kAlignment, kNumbersOffset = 2 * kAlignment;

void invalidate_mapped(const std::vector<Span>& spans) {
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->before_host_read(span.offset, span.nbytes);
  }
}

bool is_same(const Span& a, const Span& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.nbytes == b.nbytes;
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
  if (mirror_) {
    mirror_->before_host_read();
    is_mirror_current_ = mirror_->mapped[kStampOffset] != 0;
    std::memset(mirror_->mapped + kStampOffset, 0, kStampBytes);
    mirror_->after_host_write(kStampOffset, kStampBytes);
  }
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

void Staging::mirror(std::vector<Span> numbers) {
  if (numbers.empty()) return;
  mirrored_ = std::move(numbers);
  const uint64_t nbytes = kNumbersOffset + mirrored_.size() * kVectorBytes;
  mirror_ = std::make_unique<Buffer>(device_, nbytes, Home::kHost);
  std::memset(mirror_->mapped, 0, nbytes);
  std::memset(mirror_->mapped, 1, kStampBytes);
  mirror_->after_host_write();
}

Span Staging::mirror_of(size_t index) const {
  return mirror_->span(kNumbersOffset + index * kVectorBytes, mirrored_[index].nbytes);
}

void Staging::stage_read(const std::vector<Span>& spans) {
  stage(spans);
  for (Transfer& transfer : transfers_) std::swap(transfer.source, transfer.destination);
}

const std::vector<uint8_t*>& Staging::begin_read(const std::vector<Span>& spans, Recording& site) {
  stage_read(spans);
  for (size_t i = 0; i < mirrored_.size(); ++i) transfers_.push_back({mirrored_[i], mirror_of(i)});
  if (mirror_) {
    transfers_.push_back({mirror_->span(0, kStampBytes), mirror_->span(kStampOffset, kStampBytes)});
  }
  stream_.copy(site, transfers_);
  return pointers_;
}

void Staging::end_read(const std::vector<Span>& spans) {
  stream_.finish();
  buffer_->before_host_read(0, used_);
  invalidate_mapped(spans);
}

const uint8_t* Staging::read(const Span& span, Recording& site) {
  for (size_t i = 0; i < mirrored_.size() && is_mirror_current_; ++i) {
    if (is_same(mirrored_[i], span)) return mirror_->mapped + mirror_of(i).offset;
  }
  one_[0] = span;
  stage_read(one_);
  stream_.copy(site, transfers_);
  end_read(one_);
  return pointers_[0];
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
