#include "format/scalars.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "overflow.h"

namespace vkd {
namespace {

using Op = schema::ScalarOp;

uint32_t arity(Op op) {
  if (op <= Op::Variable) return 0;
  if (op <= Op::Sqrt) return 1;
  return op <= Op::Or ? 2 : 3;
}

[[noreturn]] void overflow() { fail(VKD_INVALID_INPUT, "a size or a scalar overflows int64"); }

int64_t multiply(int64_t a, int64_t b) {
  if (!multiply_by(a, b)) overflow();
  return a;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

template <typename T>
T floored_remainder(T truncated, T divisor) {
  return truncated != 0 && (truncated < 0) != (divisor < 0) ? truncated + divisor : truncated;
}

Number arithmetic(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::Add:
      if (!add_to(a, b)) overflow();
      return Number::of(a);
    case Op::Multiply:
      return Number::of(multiply(a, b));
    case Op::FloorDivide:
      if (b == -1) return Number::of(multiply(a, b));
      return Number::of(a / b - (a % b != 0 && (a < 0) != (b < 0)));
    case Op::Modulo:
      return Number::of(b == -1 ? 0 : floored_remainder(a % b, b));
    default:
      return Number::of(power(a, b));
  }
}

Number arithmetic(Op op, double a, double b) {
  switch (op) {
    case Op::Add:
      return Number::of(a + b);
    case Op::Multiply:
      return Number::of(a * b);
    case Op::Divide:
      return Number::of(a / b);
    case Op::FloorDivide:
      return Number::of(std::round((a - floored_remainder(std::fmod(a, b), b)) / b));
    case Op::Modulo:
      return Number::of(floored_remainder(std::fmod(a, b), b));
    default:
      return Number::of(std::pow(a, b));
  }
}

template <typename T>
Number binary(Op op, T a, T b) {
  switch (op) {
    case Op::Min:
      return Number::of(std::min(a, b));
    case Op::Max:
      return Number::of(std::max(a, b));
    case Op::Equal:
      return Number::of(a == b);
    case Op::Less:
      return Number::of(a < b);
    case Op::LessEqual:
      return Number::of(a <= b);
    default:
      if (b == 0 && (op == Op::Divide || op == Op::FloorDivide || op == Op::Modulo)) {
        fail(VKD_INVALID_INPUT, "a size or a scalar is divided by zero");
      }
      return arithmetic(op, a, b);
  }
}

Number unary(Op op, Number x) {
  if (op == Op::Not) return Number::of(!x.as_bool());
  if (op == Op::ToReal) return Number::of(x.as_real());
  if (op == Op::Sqrt) return Number::of(std::sqrt(x.as_real()));
  if (!x.is_real) return x;
  if (op == Op::Floor) x.real = std::floor(x.real);
  if (op == Op::Ceil) x.real = std::ceil(x.real);
  if (op == Op::Round) x.real = std::nearbyint(x.real);
  return Number::of(x.as_integer());
}

}  // namespace

int64_t Number::as_integer() const {
  if (!is_real) return integer;
  if (!(real >= -0x1p63 && real < 0x1p63)) overflow();
  return static_cast<int64_t>(real);
}

uint64_t Number::bits() const {
  uint64_t result = static_cast<uint64_t>(integer);
  if (is_real) std::memcpy(&result, &real, sizeof result);
  return result;
}

std::string Number::str() const {
  if (!is_real) return std::to_string(integer);
  char digits[32];
  std::snprintf(digits, sizeof digits, "%g", real);
  return digits;
}

Scalars::Scalars(const Tables<schema::Scalar>& nodes, uint32_t variable_count) : nodes_(nodes) {
  kVariables.enforce(variable_count);
  variables_.resize(variable_count);
  for (const schema::Scalar* node : nodes) {
    expect(node->op() <= Op::MAX, "a scalar has an unknown operation");
    expect(node->operands()->size() == arity(node->op()), "a scalar has the wrong operands");
    Slot slot;
    if (node->op() == Op::Variable) {
      expect(node->integer() >= 0 && node->integer() < variable_count, "a variable is missing");
      slot.constant = false;
    }
    for (const uint32_t operand : *node->operands()) {
      verify(operand);
      slot.depth = std::max(slot.depth, slots_[operand].depth + 1);
      slot.constant = slot.constant && slots_[operand].constant;
    }
    kScalarDepth.enforce(slot.depth);
    slots_.push_back(slot);
  }
}

void Scalars::verify(uint32_t scalar) const {
  expect(scalar < slots_.size(), "a scalar is missing");
}

void Scalars::verify_variable(uint32_t variable) const {
  expect(variable < variables_.size(), "a variable is missing");
}

void Scalars::set(uint32_t variable, Number value) {
  verify_variable(variable);
  variables_[variable] = value;
  ++epoch_;
}

bool Scalars::bind(uint32_t scalar, Number value) {
  verify(scalar);
  const schema::Scalar& node = *nodes_.Get(scalar);
  if (node.op() != Op::Variable) return false;
  set(static_cast<uint32_t>(node.integer()), value);
  return true;
}

bool Scalars::is_constant(uint32_t scalar) const {
  verify(scalar);
  return slots_[scalar].constant;
}

Number Scalars::get(uint32_t scalar) {
  verify(scalar);
  Slot& slot = slots_[scalar];
  if (slot.epoch != epoch_) {
    slot.value = compute(*nodes_.Get(scalar));
    slot.epoch = epoch_;
  }
  return slot.value;
}

uint64_t Scalars::size(uint32_t scalar) {
  const int64_t value = get(scalar).as_integer();
  if (value < 0) fail(VKD_INVALID_INPUT, "these inputs give a negative size, ", value);
  return static_cast<uint64_t>(value);
}

Number Scalars::compute(const schema::Scalar& node) {
  const Op op = node.op();
  if (op == Op::Integer) return Number::of(node.integer());
  if (op == Op::Real) return Number::of(node.real());
  if (op == Op::Variable) return variables_[static_cast<size_t>(node.integer())];

  const auto operand = [&](uint32_t index) { return get(node.operands()->Get(index)); };
  const Number a = operand(0);
  if (arity(op) == 1) return unary(op, a);
  if (op == Op::Select) return operand(a.as_bool() ? 1 : 2);
  if (op == Op::And) return Number::of(a.as_bool() && operand(1).as_bool());
  if (op == Op::Or) return Number::of(a.as_bool() || operand(1).as_bool());

  const Number b = operand(1);
  const bool real =
      a.is_real || b.is_real || op == Op::Divide || (op == Op::Power && b.integer < 0);
  return real ? binary(op, a.as_real(), b.as_real()) : binary(op, a.integer, b.integer);
}

}  // namespace vkd
