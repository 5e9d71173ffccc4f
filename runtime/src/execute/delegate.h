// One compiled partition, in the variant chosen for the device.
#pragma once

#include "execute/residents.h"

namespace vkd {

class Delegate {
 public:
  // `target` names the variant, or is empty for the one that suits the device.
  Delegate(std::vector<uint8_t> bytes, const Device& device, const std::string& target);
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;

  const char* target() const { return variant_.target()->c_str(); }
  void prepare(Pipelines& pipelines, Residents& residents, File& file);
  void verify_call(const schema::Call& call) const;

  std::vector<Launch> launches(const std::vector<Span>& arguments,
                               const std::vector<Number>& scalars, const Pipelines& pipelines,
                               const Residents& residents, const Span& status);

 private:
  void verify_operand(const schema::Operand& operand) const;

  const Device& device_;
  const std::vector<uint8_t> bytes_;
  const schema::Delegate& root_;
  const schema::Variant& variant_;
  Scalars scalars_;
};

}  // namespace vkd
