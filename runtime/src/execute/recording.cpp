#include "execute/recording.h"

#include <algorithm>

namespace vkd {

void Recording::record(const Fingerprint& fingerprint, const std::vector<Transfer>& transfers,
                       const std::vector<Launch>& launches, const Timestamps* clock) {
  valid_ = false;
  reset(launches);
  begin_part();
  borrows_buffers_ = std::any_of(transfers.begin(), transfers.end(), [](const Transfer& it) {
    return it.source.buffer->is_borrowed() || it.destination.buffer->is_borrowed();
  });
  for (const Launch& launch : launches) {
    for (const Access& access : launch.accesses) {
      borrows_buffers_ |= access.span.buffer->is_borrowed();
    }
  }
  if (borrows_buffers_) full_barrier();
  BarrierTracker tracker;
  for (const auto& [source, destination] : transfers) copy(source, destination, tracker);
  dispatch_count_ = 0;
  size_t done = 0;
  if (clock) clock->mark(current(), done);
  for (const Launch& launch : launches) {
    if (!launch.pipeline) {
      copy(launch.accesses[0].span, launch.accesses[1].span, tracker);
      continue;
    }
    ++dispatch_count_;
    if (is_too_long(parts_[part_count_ - 1].share, launch.share)) {
      end_part();
      begin_part();
    }
    parts_[part_count_ - 1].share += launch.share;
    if (tracker.admit(launch.accesses) || clock) barrier();
    dispatch(launch);
    if (clock) clock->mark(current(), ++done);
  }
  if (borrows_buffers_) full_barrier();
  barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  end_part();
  fingerprint_ = fingerprint;
  valid_ = true;
  ++device_.counters.recordings;
}

void Recording::reset(const std::vector<Launch>& launches) {
  const DeviceFunctions& vk = device_.vk;
  if (*commands_) {
    check(vk.ResetCommandPool(device_.handle, *commands_, 0), "reset commands");
  } else {
    auto info = blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    info.queueFamilyIndex = device_.physical.queue_family;
    commands_ = device_.create(vk.CreateCommandPool, vk.DestroyCommandPool, info, "hold commands");
  }
  part_count_ = 0;
  descriptors_ = {};
  views_.clear();
  if (launches.empty()) return;

  VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1},
                                  {VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, 1}};
  for (const Launch& launch : launches) {
    if (!launch.pipeline) continue;
    for (const VkDescriptorType type : launch.pipeline->bindings) {
      ++sizes[type == sizes[1].type].descriptorCount;
    }
  }
  auto info = blank<VkDescriptorPoolCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO);
  info.maxSets = static_cast<uint32_t>(launches.size());
  info.poolSizeCount = 2;
  info.pPoolSizes = sizes;
  descriptors_ =
      device_.create(vk.CreateDescriptorPool, vk.DestroyDescriptorPool, info, "hold descriptors");
}

void Recording::begin_part() {
  if (part_count_ == parts_.size()) {
    auto info = blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    info.commandPool = *commands_;
    info.commandBufferCount = 1;
    const auto commands = obtain<VkCommandBuffer>("allocate commands", [&](VkCommandBuffer* made) {
      return device_.vk.AllocateCommandBuffers(device_.handle, &info, made);
    });
    parts_.push_back({commands, 0});
  }
  parts_[part_count_++].share = 0;
  const auto info = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  check(device_.vk.BeginCommandBuffer(current(), &info), "begin recording");
}

void Recording::end_part() { check(device_.vk.EndCommandBuffer(current()), "end recording"); }

// One global barrier: drivers gain nothing from ranges, and it covers device addresses too.
void Recording::barrier(VkPipelineStageFlags more_stages, VkAccessFlags more_access) {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  auto memory = blank<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  memory.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  memory.dstAccessMask =
      memory.srcAccessMask | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | more_access;
  device_.vk.CmdPipelineBarrier(current(), kStages, kStages | more_stages, 0, 1, &memory, 0,
                                nullptr, 0, nullptr);
}

// Against the application's commands, of which nothing is known.
void Recording::full_barrier() {
  auto memory = blank<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
  memory.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT;
  memory.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
  device_.vk.CmdPipelineBarrier(current(), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 1, &memory, 0, nullptr, 0,
                                nullptr);
}

void Recording::copy(const Span& source, const Span& destination, BarrierTracker& tracker) {
  expect(source.nbytes == destination.nbytes, "a copy has two sizes");
  expect(!source.overlaps(destination), "a copy overlaps itself");
  if (source.nbytes == 0) return;
  if (tracker.admit({{source, false}, {destination, true}})) barrier();
  const VkBufferCopy region{source.offset, destination.offset, source.nbytes};
  device_.vk.CmdCopyBuffer(current(), source.buffer->handle(), destination.buffer->handle(), 1,
                           &region);
}

void Recording::dispatch(const Launch& launch) {
  const DeviceFunctions& vk = device_.vk;
  const VkPipelineLayout layout = *launch.pipeline->layout;
  const VkDescriptorSet set = bind(launch);
  vk.CmdBindPipeline(current(), VK_PIPELINE_BIND_POINT_COMPUTE, *launch.pipeline->handle);
  vk.CmdBindDescriptorSets(current(), VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0,
                           nullptr);
  vk.CmdPushConstants(current(), layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushBytes,
                      launch.push.data());
  const auto [x, y] = launch.first;
  if (x == 0 && y == 0) return vk.CmdDispatch(current(), launch.grid[0], launch.grid[1], 1);
  vk.CmdDispatchBase(current(), x, y, 0, launch.grid[0], launch.grid[1], 1);
}

VkDescriptorSet Recording::bind(const Launch& launch) {
  const DeviceFunctions& vk = device_.vk;
  auto info = blank<VkDescriptorSetAllocateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO);
  info.descriptorPool = *descriptors_;
  info.descriptorSetCount = 1;
  info.pSetLayouts = &*launch.pipeline->set_layout;
  const auto set = obtain<VkDescriptorSet>("allocate descriptors", [&](VkDescriptorSet* made) {
    return vk.AllocateDescriptorSets(device_.handle, &info, made);
  });

  for (uint32_t index = 0; index < launch.bound.size(); ++index) {
    const auto& [span, texel] = launch.bound[index];
    const VkDescriptorBufferInfo storage{span.buffer->handle(), span.offset, span.nbytes};
    auto write = blank<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
    write.dstSet = set;
    write.dstBinding = index;
    write.descriptorCount = 1;
    write.descriptorType = launch.pipeline->bindings[index];
    if (write.descriptorType == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) {
      write.pBufferInfo = &storage;
    } else {
      auto view = blank<VkBufferViewCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_VIEW_CREATE_INFO);
      view.buffer = storage.buffer;
      view.format = texel;
      view.offset = span.offset;
      view.range = span.nbytes;
      views_.push_back(
          device_.create(vk.CreateBufferView, vk.DestroyBufferView, view, "view a buffer"));
      write.pTexelBufferView = &*views_.back();
    }
    vk.UpdateDescriptorSets(device_.handle, 1, &write, 0, nullptr);
  }
  return set;
}

}  // namespace vkd
