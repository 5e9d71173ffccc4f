package dev.vkdelegate;

import java.util.Arrays;

/** An input or output of a method. */
public final class Port {
  private final String name;
  private final String key;
  private final DType dtype;
  private final int[] minShape;
  private final int[] maxShape;

  Port(byte[] name, byte[] key, int dtype, long[] minShape, long[] maxShape) {
    this.name = Utf8.decode(name);
    this.key = Utf8.decode(key);
    this.dtype = DType.values()[dtype];
    this.minShape = narrowed(minShape);
    this.maxShape = narrowed(maxShape);
  }

  public String getName() {
    return name;
  }

  /** For an output in a dict or a named tuple, its key, such as "boxes". Otherwise it is empty. */
  public String getKey() {
    return key;
  }

  public DType getDtype() {
    return dtype;
  }

  public int[] getMinShape() {
    return minShape.clone();
  }

  /** A size is -1 where it has no bound. */
  public int[] getMaxShape() {
    return maxShape.clone();
  }

  private static int[] narrowed(long[] sizes) {
    return Arrays.stream(sizes).mapToInt(size -> (int) Math.min(size, Integer.MAX_VALUE)).toArray();
  }

  @Override
  public String toString() {
    return name + ": " + dtype + Arrays.toString(minShape)
        + (Arrays.equals(minShape, maxShape) ? "" : " to " + Arrays.toString(maxShape));
  }
}
