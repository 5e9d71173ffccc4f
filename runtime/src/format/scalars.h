// Evaluates the scalar expressions of a program or a delegate, as Python would.
#pragma once

#include <vector>

#include "format/schema.h"

namespace vkd {

struct Number {
  static Number of(int64_t value) { return {false, value, 0}; }
  static Number of(bool value) { return {false, value, 0}; }
  static Number of(double value) { return {true, 0, value}; }

  double as_real() const { return is_real ? real : static_cast<double>(integer); }
  // Throws for a real that is not finite or does not fit.
  int64_t as_integer() const;
  bool as_bool() const { return is_real ? real != 0 : integer != 0; }
  // Equal bits mean equal values.
  uint64_t bits() const;
  std::string str() const;

  bool is_real = false;
  int64_t integer = 0;
  double real = 0;
};

class Scalars {
 public:
  // Verifies the expressions.
  Scalars(const Tables<schema::Scalar>& nodes, uint32_t variable_count);

  void set(uint32_t variable, Number value);
  // Sets the variable that `scalar` is; false if it is anything else.
  bool bind(uint32_t scalar, Number value);

  Number get(uint32_t scalar);
  // A count, an offset or a size: an integer that is not negative.
  uint64_t size(uint32_t scalar);
  bool is_constant(uint32_t scalar) const;

  void verify(uint32_t scalar) const;
  void verify_variable(uint32_t variable) const;

 private:
  struct Slot {
    Number value;
    uint64_t epoch = 0;
    uint32_t depth = 1;
    bool constant = true;
  };

  Number compute(const schema::Scalar& node);

  const Tables<schema::Scalar>& nodes_;
  std::vector<Slot> slots_;
  std::vector<Number> variables_;
  uint64_t epoch_ = 1;  // a slot's value is current when it carries this
};

}  // namespace vkd
