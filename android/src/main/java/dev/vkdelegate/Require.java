package dev.vkdelegate;

/** Checks of arguments, whose failures name them. */
final class Require {
  private Require() {}

  static <T> T given(T value, String name) {
    if (value == null) {
      throw new NullPointerException(name + " is null");
    }
    return value;
  }

  static long atLeast(long least, long value, String name) {
    if (value < least) {
      throw new IllegalArgumentException(name + " is " + value + ", expected at least " + least);
    }
    return value;
  }
}
