#include "format/verify.h"

#include <algorithm>

#include "span.h"

namespace vkd {
namespace {

using schema::Action;
using schema::DType;

// FlatBuffers' verifier checks the alignment of a vector's length, and not of its elements.
bool is_aligned(const flatbuffers::Vector<int64_t>& sizes) {
  return sizes.size() == 0 || reinterpret_cast<uintptr_t>(sizes.Data()) % alignof(int64_t) == 0;
}

class Verifier {
 public:
  Verifier(const schema::Program& program, Scalars& scalars)
      : program_(program), scalars_(scalars) {}

  void run() {
    kMemories.enforce(program_.memories()->size());
    kMethods.enforce(program_.methods()->size());
    kPartitions.enforce(program_.partitions()->size());
    for (const schema::Memory* each : *program_.memories()) kMemoryBytes.enforce(each->nbytes());
    for (const schema::Initializer* initializer : *program_.initializers()) {
      range(*initializer->place());
      expect(!memory(*initializer->place()).growable(), "a constant lies in growable memory");
    }
    if (const schema::Range* seed = program_.seed()) {
      range(*seed);
      expect(!memory(*seed).growable(), "the seed lies in growable memory");
    }
    uint64_t instructions = 0;
    for (const schema::Block* each : *program_.blocks()) {
      kInstructions.enforce(instructions += each->instructions()->size());
      depth_ = 1;
      for (const schema::Instruction* step : *each->instructions()) instruction(*step);
      kNesting.enforce(depth_);
      depths_.push_back(depth_);
    }
    for (const schema::Method* method : *program_.methods()) {
      arrival(*method->inputs());
      block(method->body());
      ports(*method->outputs());
    }
  }

 private:
  const schema::Memory& memory(const schema::Range& of) const {
    expect(of.memory() < program_.memories()->size(), "a memory is missing");
    return *program_.memories()->Get(of.memory());
  }

  void range(const schema::Range& it) {
    const schema::Memory& home = memory(it);
    const bool fixed_offset = scalars_.is_constant(it.offset());
    if (scalars_.is_constant(it.nbytes()) && fixed_offset && !home.growable()) {
      expect(lies_within(scalars_.size(it.offset()), scalars_.size(it.nbytes()), home.nbytes()),
             "a range lies outside its memory");
    }
  }

  void scalars(const flatbuffers::Vector<uint32_t>& all) const {
    for (const uint32_t scalar : all) scalars_.verify(scalar);
  }

  void block(uint32_t index) {
    expect(index < depths_.size(), "a block is missing or contains itself");
    depth_ = std::max(depth_, depths_[index] + 1);
  }

  void ports(const Tables<schema::Port>& all) {
    kPorts.enforce(all.size());
    for (const schema::Port* port : all) {
      const uint32_t rank = port->shape()->size();
      const DType dtype = port->dtype();
      expect(dtype <= DType::MAX, "a tensor has an unknown dtype");
      kRank.enforce(rank);
      expect(port->min_shape()->size() == rank && port->max_shape()->size() == rank &&
                 port->dim_order()->size() == rank,
             "a tensor has a wrong rank");
      expect(is_aligned(*port->min_shape()) && is_aligned(*port->max_shape()),
             "a tensor's sizes are not aligned");
      for (uint32_t axis = 0; axis < rank; ++axis) {
        expect(std::count(port->dim_order()->begin(), port->dim_order()->end(), axis) == 1,
               "a dim order is no permutation");
        const int64_t low = port->min_shape()->Get(axis), high = port->max_shape()->Get(axis);
        expect(low >= 0 && (high == -1 || high >= low), "a size has an impossible range");
      }
      scalars(*port->shape());
      if (port->place()) {
        range(*port->place());
      } else {
        scalars_.verify(port->scalar());
        expect(
            rank == 0 && (dtype == DType::Bool || dtype == DType::Int64 || dtype == DType::Float64),
            "a number has a tensor's type");
      }
    }
  }

  void arrival(const schema::Arrival& it) {
    ports(*it.ports());
    block(it.checks());
    for (const schema::Instruction* step : *program_.blocks()->Get(it.checks())->instructions()) {
      expect(step->action_type() == Action::Assign || step->action_type() == Action::Check,
             "a check of sizes does other work");
    }
  }

  void instruction(const schema::Instruction& it) {
    if (const auto* call = it.action_as_Call()) {
      expect(call->delegate() < program_.partitions()->size(), "a delegate is missing");
      for (const schema::Range* argument : *call->arguments()) range(*argument);
      scalars(*call->scalars());
    } else if (const auto* host = it.action_as_HostCall()) {
      ports(*host->arguments());
      arrival(*host->results());
    } else if (const auto* copy = it.action_as_Copy()) {
      range(*copy->source());
      range(*copy->destination());
    } else if (const auto* reserve = it.action_as_Reserve()) {
      range(*reserve->place());
    } else if (const auto* read = it.action_as_Read()) {
      scalars_.verify_variable(read->variable());
      expect(read->dtype() <= DType::Int64, "a scalar has an unknown dtype");
      range(*read->source());
    } else if (const auto* assign = it.action_as_Assign()) {
      scalars_.verify_variable(assign->variable());
      scalars_.verify(assign->scalar());
    } else if (const auto* check = it.action_as_Check()) {
      scalars_.verify(check->condition());
      scalars(*check->values());
    } else if (const auto* branch = it.action_as_Branch()) {
      scalars_.verify(branch->condition());
      block(branch->then_block());
      block(branch->else_block());
    } else if (const auto* loop = it.action_as_Loop()) {
      scalars_.verify(loop->condition());
      block(loop->test());
      block(loop->body());
    } else {
      expect(it.action_type() == Action::Poison, "an instruction is unknown");
      range(*it.action_as_Poison()->place());
    }
  }

  const schema::Program& program_;
  Scalars& scalars_;
  std::vector<uint32_t> depths_;  // of the blocks verified so far
  uint32_t depth_ = 0;
};

}  // namespace

void verify_program(const schema::Program& program, Scalars& scalars) {
  Verifier(program, scalars).run();
}

}  // namespace vkd
