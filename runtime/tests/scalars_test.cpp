#include "format/scalars.h"

#include <gtest/gtest.h>

#include "support.h"

namespace vkd {
namespace {

using Op = schema::ScalarOp;

template <typename A, typename B>
Number apply(Op op, A a, B b) {
  DelegateBuilder table;
  const uint32_t result = table.add(op, {table.variable(0), table.variable(1)});
  Scalars scalars(*table.finish().scalars(), 2);
  scalars.set(0, Number::of(a));
  scalars.set(1, Number::of(b));
  return scalars.get(result);
}

int64_t whole(Op op, int64_t a, int64_t b) { return apply(op, a, b).as_integer(); }

TEST(Scalars, DivideAsPythonDoes) {
  EXPECT_EQ(whole(Op::FloorDivide, -7, 2), -4);
  EXPECT_EQ(whole(Op::FloorDivide, 7, -2), -4);
  EXPECT_EQ(whole(Op::FloorDivide, -8, 2), -4);
  EXPECT_EQ(whole(Op::Modulo, -7, 3), 2);
  EXPECT_EQ(whole(Op::Modulo, 7, -3), -2);
  EXPECT_EQ(whole(Op::Modulo, INT64_MIN, -1), 0);
  EXPECT_EQ(apply(Op::Divide, int64_t{7}, int64_t{2}).as_real(), 3.5);
  EXPECT_EQ(apply(Op::Modulo, -7.5, int64_t{2}).as_real(), 0.5);
  EXPECT_EQ(apply(Op::Power, int64_t{2}, int64_t{-1}).as_real(), 0.5);
  EXPECT_EQ(whole(Op::Power, 3, 5), 243);
}

TEST(Scalars, RefuseWhatHasNoValue) {
  EXPECT_FAILS(whole(Op::Add, INT64_MAX, 1), "overflows");
  EXPECT_FAILS(whole(Op::Multiply, INT64_MAX, 2), "overflows");
  EXPECT_FAILS(whole(Op::FloorDivide, INT64_MIN, -1), "overflows");
  EXPECT_FAILS(whole(Op::Modulo, 1, 0), "divided by zero");
  EXPECT_FAILS(Number::of(1e30).as_integer(), "overflows");
}

TEST(Scalars, FollowTheirVariables) {
  DelegateBuilder table;
  const uint32_t n = table.variable(1), two = table.integer(2);
  const uint32_t twice = table.add(Op::Multiply, {n, two});
  const uint32_t rounded = table.add(Op::Round, {table.real(2.5)});
  Scalars scalars(*table.finish().scalars(), 2);
  EXPECT_TRUE(scalars.bind(n, Number::of(int64_t{4})));
  EXPECT_EQ(scalars.size(twice), 8u);
  scalars.set(1, Number::of(int64_t{-5}));
  EXPECT_FAILS(scalars.size(twice), "negative size, -10");
  EXPECT_FALSE(scalars.bind(twice, Number::of(int64_t{4})));
  EXPECT_FALSE(scalars.is_constant(twice));
  EXPECT_TRUE(scalars.is_constant(rounded));
  EXPECT_EQ(scalars.size(rounded), 2u);
}

TEST(Scalars, RefuseDamagedTables) {
  const auto load = [](Op op, std::vector<uint32_t> operands, int64_t integer = 0) {
    DelegateBuilder table;
    table.integer(1);
    table.add(op, operands, integer);
    Scalars(*table.finish().scalars(), 2);
  };
  EXPECT_FAILS(load(Op::Not, {1}), "scalar is missing");
  EXPECT_FAILS(load(Op::Add, {0}), "wrong operands");
  EXPECT_FAILS(load(Op::Variable, {}, 2), "variable is missing");
  EXPECT_FAILS(load(static_cast<Op>(200), {}), "unknown operation");
}

}  // namespace
}  // namespace vkd
