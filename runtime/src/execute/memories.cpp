#include "execute/memories.h"

#include <algorithm>
#include <cstring>

namespace vkd {
namespace {

constexpr uint64_t kFillPiece = uint64_t{4} << 20;

// Up to here, a copy through staging costs more in commands than any memory type could in speed.
constexpr uint64_t kSharedBytes = uint64_t{1} << 20;

Home home_of(const schema::Memory& memory, uint64_t nbytes) {
  if (memory.on_host()) return Home::kHost;
  return nbytes <= kSharedBytes ? Home::kShared : Home::kDevice;
}

}  // namespace

Memories::Memories(const schema::Program& program, Scalars& scalars, Device& device, Stream& stream)
    : program_(program), scalars_(scalars), device_(device), stream_(stream), fill_site_(device) {}

uint64_t Memories::planned_device_bytes() const {
  uint64_t total = 0;
  for (const schema::Memory* memory : *program_.memories()) {
    if (!memory->on_host()) total += memory->nbytes();
  }
  return total;
}

Span Memories::resolve(const schema::Range& range) {
  return buffers_[range.memory()]->span(scalars_.size(range.offset()),
                                        scalars_.size(range.nbytes()));
}

void Memories::reserve(const schema::Range& range) {
  const schema::Memory& memory = *program_.memories()->Get(range.memory());
  if (!memory.growable()) return;
  const uint64_t end = scalars_.size(range.offset()) + scalars_.size(range.nbytes());
  grow(buffers_[range.memory()], end, home_of(memory, end));
}

void Memories::grow(std::unique_ptr<Buffer>& buffer, uint64_t nbytes, Home home) {
  if (nbytes <= buffer->nbytes) return;
  stream_.finish();
  // By half at least, so that sizes that creep up do not allocate every time.
  const uint64_t ahead = std::min(buffer->nbytes + buffer->nbytes / 2, kMaxAllocation / 2);
  buffer = std::make_unique<Buffer>(device_, std::max(nbytes, ahead), home);
}

// Sets `pointers_`, and `transfers_` from staging to the spans that are not mapped.
void Memories::stage(const std::vector<Span>& spans) {
  uint64_t total = 0;
  for (const Span& span : spans) total += span.buffer->mapped ? 0 : align_up(span.nbytes);
  grow(staging_, total, Home::kHost);
  pointers_.clear();
  transfers_.clear();
  uint64_t offset = 0;
  for (const Span& span : spans) {
    Span visible = span;
    if (!span.buffer->mapped) {
      visible = staging_->span(offset, span.nbytes);
      offset += align_up(span.nbytes);
      transfers_.push_back({visible, span});
    }
    pointers_.push_back(visible.buffer->mapped + visible.offset);
  }
}

const std::vector<uint8_t*>& Memories::begin_write(const std::vector<Span>& spans) {
  stream_.finish();
  stage(spans);
  // Whole mappings are flushed afterwards, which must not undo what the device wrote to them.
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->before_host_read();
  }
  return pointers_;
}

void Memories::end_write(const std::vector<Span>& spans, Recording& site) {
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->after_host_write();
  }
  if (!transfers_.empty()) staging_->after_host_write();
  stream_.copy(site, transfers_);
}

const std::vector<uint8_t*>& Memories::read(const std::vector<Span>& spans, Recording& site) {
  stage(spans);
  for (Transfer& transfer : transfers_) std::swap(transfer.source, transfer.destination);
  stream_.copy(site, transfers_);
  stream_.finish();
  if (!transfers_.empty()) staging_->before_host_read();
  for (const Span& span : spans) {
    if (span.buffer->mapped) span.buffer->before_host_read();
  }
  return pointers_;
}

void Memories::fill(const Span& span, const std::vector<uint8_t>& pattern) {
  const uint64_t piece_bytes = std::max(staging_->nbytes / kAlignment * kAlignment, kFillPiece);
  for (uint64_t done = 0; done < span.nbytes; done += piece_bytes) {
    const uint64_t nbytes = std::min(piece_bytes, span.nbytes - done);
    const std::vector<Span> piece{{span.buffer, span.offset + done, nbytes}};
    uint8_t* destination = begin_write(piece)[0];
    for (uint64_t at = 0; at < nbytes;) {
      const uint64_t phase = (done + at) % pattern.size();
      const uint64_t count = std::min(pattern.size() - phase, nbytes - at);
      std::memcpy(destination + at, pattern.data() + phase, count);
      at += count;
    }
    end_write(piece, fill_site_);
  }
  stream_.finish();
}

void Memories::initialize(File& file) {
  for (const schema::Memory* memory : *program_.memories()) {
    const uint64_t nbytes = memory->nbytes();
    buffers_.push_back(std::make_unique<Buffer>(device_, nbytes, home_of(*memory, nbytes)));
  }
  staging_ = std::make_unique<Buffer>(
      device_, std::min(program_.staging_bytes(), kMaxAllocation - kAlignment), Home::kHost);
  for (const schema::Initializer* initializer : *program_.initializers()) {
    const Span span = resolve(*initializer->place());
    std::vector<uint8_t> pattern = file.read_blob(initializer->blob());
    expect(initializer->period() > 0 && initializer->period() <= pattern.size(),
           "an initial value has a wrong size");
    pattern.resize(initializer->period());
    fill(span, pattern);
    if (initializer->is_state()) state_.emplace_back(span, std::move(pattern));
  }
}

void Memories::reset() {
  for (const auto& [span, pattern] : state_) fill(span, pattern);
}

uint64_t Memories::nbytes() const {
  uint64_t total = 0;
  for (const auto& buffer : buffers_) total += buffer->nbytes;
  return total;
}

}  // namespace vkd
