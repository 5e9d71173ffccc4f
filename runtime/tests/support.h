// Builds a Delegate table in memory, and catches the runtime's errors.
#pragma once

#include "format/schema.h"

namespace vkd {

class DelegateBuilder {
 public:
  uint32_t add(schema::ScalarOp op, std::vector<uint32_t> operands, int64_t integer = 0,
               double real = 0) {
    scalars_.push_back(schema::CreateScalarDirect(builder, op, integer, real, &operands));
    return static_cast<uint32_t>(scalars_.size() - 1);
  }
  uint32_t integer(int64_t value) { return add(schema::ScalarOp::Integer, {}, value); }
  uint32_t real(double value) { return add(schema::ScalarOp::Real, {}, 0, value); }
  uint32_t variable(int64_t index) { return add(schema::ScalarOp::Variable, {}, index); }

  using Conditions = std::vector<std::tuple<const char*, int64_t, int64_t>>;
  void variant(const char* name, const Conditions& needs, const Conditions& suits,
               std::vector<flatbuffers::Offset<schema::Dispatch>> dispatches = {}) {
    const auto needed = conditions(needs), suited = conditions(suits);
    const std::vector<flatbuffers::Offset<schema::Resident>> residents;
    variants_.push_back(
        schema::CreateVariantDirect(builder, name, &needed, &suited, &residents, &dispatches));
  }

  const schema::Delegate& finish() {
    builder.Finish(schema::CreateDelegateDirect(builder, &scalars_, 2, 0, &variants_));
    return *flatbuffers::GetRoot<schema::Delegate>(builder.GetBufferPointer());
  }

  flatbuffers::FlatBufferBuilder builder;

 private:
  std::vector<flatbuffers::Offset<schema::Condition>> conditions(const Conditions& all) {
    std::vector<flatbuffers::Offset<schema::Condition>> made;
    for (const auto& [name, low, high] : all) {
      made.push_back(schema::CreateConditionDirect(builder, name, low, high));
    }
    return made;
  }

  std::vector<flatbuffers::Offset<schema::Scalar>> scalars_;
  std::vector<flatbuffers::Offset<schema::Variant>> variants_;
};

// The message of what `work` throws; empty if it throws nothing.
template <typename Work>
std::string failure_of(Work work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return {};
}

}  // namespace vkd

#define EXPECT_FAILS(statement, words)                                       \
  do {                                                                       \
    const std::string message = vkd::failure_of([&] { statement; });         \
    EXPECT_NE(message.find(words), std::string::npos) << "got: " << message; \
  } while (false)
