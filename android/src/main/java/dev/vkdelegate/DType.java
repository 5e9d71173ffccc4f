package dev.vkdelegate;

import java.util.Locale;

/** The type of a tensor's elements, in the order of {@code vkd_dtype}. */
public enum DType {
  FLOAT32(4),
  FLOAT16(2),
  BFLOAT16(2),
  FLOAT64(8),
  BOOL(1),
  INT8(1),
  UINT8(1),
  INT16(2),
  INT32(4),
  INT64(8),
  COMPLEX64(8),
  COMPLEX128(16);

  private final int size;

  DType(int size) {
    this.size = size;
  }

  /** The bytes of one element. */
  public int getSize() {
    return size;
  }

  /** PyTorch's name for it. */
  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
