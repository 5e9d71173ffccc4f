#include "execute/residents.h"

#include <algorithm>

#include "memory/host_memory.h"

namespace vkd {
namespace {

constexpr uint64_t kBatchBytes = uint64_t{2} << 20;

std::vector<uint64_t> blobs_of(const schema::Resident& resident) {
  std::vector<uint64_t> keys;
  for (const schema::Upload* upload : *resident.uploads()) keys.push_back(upload->blob());
  for (const schema::Dispatch* dispatch : *resident.prepacks()) {
    for (const schema::Operand* operand : *dispatch->operands()) {
      if (operand->space() == schema::Space::Stored) keys.push_back(operand->index());
    }
  }
  return keys;
}

uint64_t staged_bytes(const schema::Resident& resident, const File& file) {
  uint64_t nbytes = 0;
  for (const uint64_t key : blobs_of(resident)) nbytes += align_up(file.blob_size(key));
  return nbytes;
}

// Fills residents in batches, through one staging buffer that is freed with it.
class Filler {
 public:
  Filler(Device& device, Stream& stream, File& file, const Pipelines& pipelines,
         uint64_t staging_bytes)
      : device_(device),
        stream_(stream),
        file_(file),
        staging_(device, staging_bytes, Home::kHost),
        pipelines_(pipelines),
        recording_(device) {}

  void fill(const schema::Resident& recipe, Scalars& scalars, const Span& destination) {
    if (used_ + staged_bytes(recipe, file_) > staging_.nbytes) flush();
    for (const schema::Upload* upload : *recipe.uploads()) {
      const Span source = stage(upload->blob());
      expect(upload->nbytes() <= source.nbytes &&
                 lies_within(upload->offset(), upload->nbytes(), destination.nbytes),
             "an upload lies outside its constant");
      transfers_.push_back(
          {{source.buffer, source.offset, upload->nbytes()},
           {destination.buffer, destination.offset + upload->offset(), upload->nbytes()}});
    }
    const Locate locate = [&](const schema::Operand& operand) {
      if (operand.space() == schema::Space::Resident) return destination;
      if (operand.space() == schema::Space::Status) return stream_.status();
      expect(operand.space() == schema::Space::Stored, "prepacking uses a run's memory");
      expect(!operand.written(), "prepacking writes to a stored constant");
      return stage(operand.index());
    };
    for (const schema::Dispatch* dispatch : *recipe.prepacks()) {
      if (!scalars.get(dispatch->condition()).as_bool()) continue;
      resolve(*dispatch, *dispatch, pipelines_, device_, scalars, locate, launches_);
    }
  }

  void flush() {
    staging_.after_host_write();
    recording_.record({}, transfers_, launches_);
    stream_.enqueue(recording_);
    stream_.finish();
    transfers_.clear();
    launches_.clear();
    staged_.clear();
    used_ = 0;
  }

 private:
  Span stage(uint64_t key) {
    if (const auto found = staged_.find(key); found != staged_.end()) return found->second;
    const Span span = staging_.span(used_, file_.blob_size(key));
    file_.read_blob(key, staging_.mapped + used_);
    used_ += align_up(span.nbytes);
    return staged_[key] = span;
  }

  Device& device_;
  Stream& stream_;
  File& file_;
  Buffer staging_;
  const Pipelines& pipelines_;
  Recording recording_;
  std::map<uint64_t, Span> staged_;
  std::vector<Transfer> transfers_;
  std::vector<Launch> launches_;
  uint64_t used_ = 0;
  Stream::Guard guard_{stream_};
};

}  // namespace

void Residents::want(const schema::Resident& resident, Scalars& scalars) {
  kMemoryBytes.enforce(resident.nbytes());
  const auto [entry, added] = entries_.emplace(resident.key(), Entry{&resident, &scalars, {}});
  expect(entry->second.recipe->nbytes() == resident.nbytes(), "a constant has two sizes");
  if (added) in_order_.push_back(&entry->second);
}

void Residents::allocate(Device& device) {
  std::vector<uint64_t> sizes;
  for (const Entry* entry : in_order_) sizes.push_back(entry->recipe->nbytes());
  const std::vector<Span> spans = blocks_.allocate(device, sizes);
  for (size_t i = 0; i < spans.size(); ++i) in_order_[i]->span = spans[i];
}

// For a small program, this could take longer than the load.
void Residents::make_room() const {
  if (nbytes() > kBatchBytes) release_free_memory();
}

void Residents::load(Device& device, Stream& stream, File& file, Progress& progress) {
  fill(device, stream, file, progress);
  make_room();
}

void Residents::fill(Device& device, Stream& stream, File& file, Progress& progress) {
  Pipelines pipelines(device);
  // The largest first, so that staging has shrunk by the time that the constants fill memory.
  std::multimap<uint64_t, const Entry*, std::greater<>> by_size;
  uint64_t left = 0;
  for (const Entry* entry : in_order_) {
    for (const schema::Dispatch* dispatch : *entry->recipe->prepacks()) {
      verify_dispatch(*dispatch, *entry->scalars, device);
      pipelines.want(*dispatch, file);
    }
    left += by_size.emplace(staged_bytes(*entry->recipe, file), entry)->first;
  }
  file.release_packs();
  progress.begin_stage(0.1);
  pipelines.build(pipelines.wanted(), progress);
  make_room();
  allocate(device);
  progress.begin_stage(0.35);
  const uint64_t all = left;
  for (auto next = by_size.begin(); next != by_size.end();) {
    make_room();
    const uint64_t staging = std::max(next->first, std::min(left, kBatchBytes));
    Filler filler(device, stream, file, pipelines, staging);
    do {
      filler.fill(*next->second->recipe, *next->second->scalars, next->second->span);
      left -= next->first;
      progress.reach(all - left, all);
    } while (++next != by_size.end() && (staging <= kBatchBytes || next->first > staging / 2));
    filler.flush();
  }
}

uint64_t Residents::nbytes() const {
  uint64_t total = 0;
  for (const Entry* entry : in_order_) total += align_up(entry->recipe->nbytes());
  return total;
}

}  // namespace vkd
