#include "execute/delegate.h"

#include <algorithm>

namespace vkd {
namespace {

const schema::Variant* choose_variant(const schema::Delegate& root, const Device& device,
                                      const TargetChoice& choice) {
  const schema::Variant* best = nullptr;
  for (const auto* each : fitting_variants(*root.variants(), device.description, choice.wanted)) {
    const std::string_view name = text(each->target());
    if (choice.excluded.count(name)) continue;
    if (!best || choice.seconds(name) < choice.seconds(text(best->target()))) best = each;
  }
  return best;
}

}  // namespace

using schema::Space;

Delegate::Delegate(std::vector<uint8_t> bytes, const Device& device, const TargetChoice& choice)
    : device_(device),
      bytes_(std::move(bytes)),
      root_(verified_root<schema::Delegate>(bytes_)),
      scalars_(*root_.scalars(), root_.variable_count()),
      variant_(choose_variant(root_, device, choice)) {
  if (!variant_) return;
  for (const schema::Dispatch* dispatch : *variant_->dispatches()) {
    verify_dispatch(*dispatch, scalars_, device);
    for (const schema::Operand* operand : *dispatch->operands()) verify_operand(*operand);
    performers_.push_back(dispatch);
  }
}

size_t Delegate::substitute(const Donors& donors) {
  const Tables<schema::Dispatch>& own = *variant_->dispatches();
  performers_.assign(own.begin(), own.end());
  std::map<uint32_t, uint32_t> by_job;
  for (uint32_t i = 0; i < own.size(); ++i) {
    if (own[i]->job() != 0) by_job.emplace(own[i]->job(), i);
  }
  size_t count = 0;
  for (const auto* donor : fitting_variants(*root_.variants(), device_.description, "")) {
    for (const schema::Dispatch* other : *donor->dispatches()) {
      const auto found = by_job.find(other->job());
      if (found == by_job.end()) continue;
      const schema::Dispatch& mine = *own[found->second];
      if (other->shader() == mine.shader() || !donors(mine.shader(), text(donor->target()))) {
        continue;
      }
      verify_dispatch(*other, scalars_, device_);
      for (const schema::Operand* operand : *other->operands()) {
        expect(counterpart(*operand, mine), "two dispatches of one job have other operands");
      }
      performers_[found->second] = other;
      by_job.erase(found);
      ++count;
    }
  }
  return count;
}

void Delegate::verify_operand(const schema::Operand& operand) const {
  expect(operand.space() != Space::Stored, "a run reads a constant that was not prepacked");
  if (operand.space() == Space::Argument) {
    expect(operand.index() < root_.argument_count(), "an operand's argument is missing");
  } else if (operand.space() == Space::Resident) {
    expect(operand.index() < variant_->residents()->size(), "an operand's constant is missing");
    expect(!operand.written(), "a run writes to a constant");
  }
}

void Delegate::prepare(Pipelines& pipelines, Residents& residents, File& file) {
  for (const schema::Dispatch* dispatch : performers_) pipelines.want(*dispatch, file);
  for (const schema::Resident* resident : *variant_->residents())
    residents.want(*resident, scalars_);
}

void Delegate::list_certain(Pipelines::Keys& keys) {
  for (const schema::Dispatch* each : performers_) {
    const uint32_t condition = each->condition();
    if (scalars_.is_constant(condition) && scalars_.get(condition).as_bool()) {
      keys.insert(each->shader());
    }
  }
}

void Delegate::verify_call(const schema::Call& call) const {
  expect(call.arguments()->size() == root_.argument_count() &&
             call.scalars()->size() + 1 == root_.variable_count(),
         "a call does not match its delegate");
}

std::vector<VkBufferUsageFlags> Delegate::argument_usages() const {
  std::vector<VkBufferUsageFlags> usages(root_.argument_count(),
                                         VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
  for (uint32_t i = 0; i < performers_.size(); ++i) {
    const schema::Dispatch& own = *variant_->dispatches()->Get(i);
    for (const schema::Operand* operand : *performers_[i]->operands()) {
      const schema::Operand& place =
          performers_[i] == &own ? *operand : *counterpart(*operand, own);
      if (place.space() != Space::Argument || operand->binding() == schema::Binding::Storage) {
        continue;
      }
      usages[place.index()] |= operand->binding() == schema::Binding::Address
                                   ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
                                   : VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT;
    }
  }
  return usages;
}

uint64_t Delegate::count_launches(const std::vector<Number>& scalars) {
  for (uint32_t i = 0; i < scalars.size(); ++i) scalars_.set(i + 1, scalars[i]);
  uint64_t count = 0;
  for (const schema::Dispatch* each : performers_) {
    if (scalars_.get(each->condition()).as_bool()) count += scalars_.size(each->repeats());
  }
  return count;
}

std::vector<Launch> Delegate::launches(const std::vector<Span>& arguments,
                                       const std::vector<Number>& scalars,
                                       const std::vector<Number>& choosing,
                                       const Pipelines& pipelines, const Residents& residents,
                                       const Span& status) {
  const Tables<schema::Dispatch>& own = *variant_->dispatches();
  std::vector<uint32_t> chosen;
  for (uint32_t i = 0; i < choosing.size(); ++i) scalars_.set(i + 1, choosing[i]);
  for (uint32_t i = 0; i < own.size(); ++i) {
    if (scalars_.get(own[i]->condition()).as_bool()) chosen.push_back(i);
  }
  for (uint32_t i = 0; i < scalars.size(); ++i) scalars_.set(i + 1, scalars[i]);
  const Locate locate = [&](const schema::Operand& operand) {
    if (operand.space() == Space::Status) return status;
    const auto index = static_cast<uint32_t>(operand.index());
    if (operand.space() == Space::Argument) return arguments[index];
    return residents.find(variant_->residents()->Get(index)->key());
  };
  std::vector<Launch> result;
  for (const uint32_t i : chosen) {
    resolve(*performers_[i], *own[i], pipelines, device_, scalars_, locate, result);
  }
  return result;
}

}  // namespace vkd
