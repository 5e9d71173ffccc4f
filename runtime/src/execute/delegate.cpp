#include "execute/delegate.h"

namespace vkd {

using schema::Space;

Delegate::Delegate(std::vector<uint8_t> bytes, const Device& device, const std::string& target)
    : device_(device),
      bytes_(std::move(bytes)),
      root_(verified_root<schema::Delegate>(bytes_)),
      variant_(choose_variant(*root_.variants(), device.description, target)),
      scalars_(*root_.scalars(), root_.variable_count()) {
  for (const schema::Dispatch* dispatch : *variant_.dispatches()) {
    verify_dispatch(*dispatch, scalars_, device);
    for (const schema::Operand* operand : *dispatch->operands()) verify_operand(*operand);
  }
}

void Delegate::verify_operand(const schema::Operand& operand) const {
  expect(operand.space() != Space::Stored, "a run reads a constant that was not prepacked");
  if (operand.space() == Space::Argument) {
    expect(operand.index() < root_.argument_count(), "an operand's argument is missing");
  } else if (operand.space() == Space::Resident) {
    expect(operand.index() < variant_.residents()->size(), "an operand's constant is missing");
    expect(!operand.written(), "a run writes to a constant");
  }
}

void Delegate::prepare(Pipelines& pipelines, Residents& residents, File& file) {
  for (const schema::Dispatch* dispatch : *variant_.dispatches()) pipelines.want(*dispatch, file);
  for (const schema::Resident* resident : *variant_.residents())
    residents.want(*resident, scalars_);
}

void Delegate::verify_call(const schema::Call& call) const {
  expect(call.arguments()->size() == root_.argument_count() &&
             call.scalars()->size() + 1 == root_.variable_count(),
         "a call does not match its delegate");
}

std::vector<Launch> Delegate::launches(const std::vector<Span>& arguments,
                                       const std::vector<Number>& scalars,
                                       const Pipelines& pipelines, const Residents& residents,
                                       const Span& status) {
  for (uint32_t i = 0; i < scalars.size(); ++i) scalars_.set(i + 1, scalars[i]);
  const Locate locate = [&](const schema::Operand& operand) {
    if (operand.space() == Space::Status) return status;
    const auto index = static_cast<uint32_t>(operand.index());
    if (operand.space() == Space::Argument) return arguments[index];
    return residents.find(variant_.residents()->Get(index)->key());
  };
  std::vector<Launch> result;
  for (const schema::Dispatch* dispatch : *variant_.dispatches()) {
    resolve(*dispatch, pipelines, device_, scalars_, locate, result);
  }
  return result;
}

}  // namespace vkd
