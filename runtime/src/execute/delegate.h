// One compiled partition, in the variant chosen for the device.
#pragma once

#include <set>

#include "execute/residents.h"

namespace vkd {

struct TargetChoice {
  std::string wanted;  // the only one that may be taken, unless it is empty
  std::set<std::string, std::less<>> excluded;
  // What tuning has measured for a target, or infinity. It overrules the file's order.
  std::function<double(std::string_view)> seconds;
};

// Whether to take the kernels of the target `donor` in place of a shader with this key.
using Donors = std::function<bool(uint64_t shader, std::string_view donor)>;

class Delegate {
 public:
  Delegate(std::vector<uint8_t> bytes, const Device& device, const TargetChoice& choice);
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;

  // Null if all that fit are excluded. Nothing else may then be asked.
  const char* target() const { return variant_ ? variant_->target()->c_str() : nullptr; }
  const schema::Delegate& table() const { return root_; }
  Scalars& scalars() { return scalars_; }
  // Replaces earlier substitutes. Gives the number of dispatches that have one.
  size_t substitute(const Donors& donors);
  void prepare(Pipelines& pipelines, Residents& residents, File& file);
  // Adds the shaders of the dispatches that have no condition on sizes.
  void list_certain(Pipelines::Keys& keys);
  void verify_call(const schema::Call& call) const;
  // What shaders need of the buffer of each argument.
  std::vector<VkBufferUsageFlags> argument_usages() const;

  uint64_t count_launches(const std::vector<Number>& scalars);
  // `choosing` are the scalars that the dispatches' conditions see, and mostly the same as
  // `scalars`.
  std::vector<Launch> launches(const std::vector<Span>& arguments,
                               const std::vector<Number>& scalars,
                               const std::vector<Number>& choosing, const Pipelines& pipelines,
                               const Residents& residents, const Span& status);

 private:
  void verify_operand(const schema::Operand& operand) const;

  const Device& device_;
  const std::vector<uint8_t> bytes_;
  const schema::Delegate& root_;
  Scalars scalars_;
  const schema::Variant* const variant_;
  // What runs for each dispatch of the variant: itself, or its substitute.
  std::vector<const schema::Dispatch*> performers_;
};

}  // namespace vkd
