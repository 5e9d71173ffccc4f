package dev.vkdelegate;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * A dtype and a shape over a direct buffer, which the garbage collector frees. {@code of} copies an
 * array in row-major order, and {@code wrap} shares a buffer. A plain number has no axes.
 */
public final class Tensor {
  private static final int MAX_RANK = 16;

  // C++ reads these, and relies on every element lying inside `bytes`.
  private final int code;
  private final int[] shape;
  private final int[] strides; // null for row-major
  private final ByteBuffer bytes;

  private Tensor(ByteBuffer buffer, DType dtype, int[] shape, int[] strides) {
    this.code = Require.given(dtype, "the dtype").ordinal();
    this.shape = Require.given(shape, "the shape").clone();
    this.strides = strides == null ? null : strides.clone();
    int needed = extent();
    if (buffer == null) {
      bytes = ByteBuffer.allocateDirect(needed);
      return;
    }
    ByteBuffer rest = buffer.slice();
    if (rest.capacity() < needed) {
      throw new IllegalArgumentException(
          this + " needs " + needed + " bytes, and the buffer has " + rest.capacity() + " left");
    }
    rest.limit(needed);
    bytes = rest.slice();
  }

  /** Called from C++, for an output. */
  private Tensor(int code, long[] shape) {
    this(null, DType.values()[code], Arrays.stream(shape).mapToInt(Math::toIntExact).toArray(),
        null);
  }

  public static Tensor zeros(DType dtype, int... shape) {
    return new Tensor(null, dtype, shape, null);
  }

  /** Shares a direct buffer, from its position on. Its byte order must be the native one. */
  public static Tensor wrap(ByteBuffer buffer, DType dtype, int... shape) {
    return new Tensor(shareable(buffer, dtype), dtype, shape, null);
  }

  /** The same with a stride for each axis, in elements, as for the padded rows of a camera. */
  public static Tensor wrap(ByteBuffer buffer, DType dtype, int[] shape, int[] strides) {
    return new Tensor(
        shareable(buffer, dtype), dtype, shape, Require.given(strides, "the strides"));
  }

  public static Tensor of(float[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.FLOAT32, shape);
    tensor.getBuffer().asFloatBuffer().put(values);
    return tensor;
  }

  public static Tensor of(double[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.FLOAT64, shape);
    tensor.getBuffer().asDoubleBuffer().put(values);
    return tensor;
  }

  public static Tensor of(long[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.INT64, shape);
    tensor.getBuffer().asLongBuffer().put(values);
    return tensor;
  }

  public static Tensor of(int[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.INT32, shape);
    tensor.getBuffer().asIntBuffer().put(values);
    return tensor;
  }

  /** Gives int16. {@link #view} makes float16 or bfloat16 of those bits. */
  public static Tensor of(short[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.INT16, shape);
    tensor.getBuffer().asShortBuffer().put(values);
    return tensor;
  }

  /** Gives uint8, as pixels are. {@link #view} makes int8 of it. */
  public static Tensor of(byte[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.UINT8, shape);
    tensor.getBuffer().put(values);
    return tensor;
  }

  public static Tensor of(boolean[] values, int... shape) {
    Tensor tensor = holding(values.length, DType.BOOL, shape);
    for (int at = 0; at < values.length; at++) {
      tensor.bytes.put(at, (byte) (values[at] ? 1 : 0));
    }
    return tensor;
  }

  /** The same memory as another dtype of the same size. */
  public Tensor view(DType dtype) {
    if (Require.given(dtype, "the dtype").getSize() != getDtype().getSize()) {
      throw new IllegalArgumentException(
          "cannot view " + this + " as " + dtype + ", whose elements have another size");
    }
    return new Tensor(bytes, dtype, shape, strides);
  }

  public DType getDtype() {
    return DType.values()[code];
  }

  public int[] getShape() {
    return shape.clone();
  }

  /** The number of elements. */
  public int getSize() {
    return Arrays.stream(shape).reduce(1, (product, size) -> product * size);
  }

  /** The tensor's own memory, in native byte order. Each call gives a new position, at 0. */
  public ByteBuffer getBuffer() {
    return bytes.duplicate().order(ByteOrder.nativeOrder());
  }

  /** Copies float32, and widens float16 and bfloat16. */
  public float[] toFloatArray() {
    ByteBuffer source = dense(DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16);
    float[] values = new float[getSize()];
    DType dtype = getDtype();
    if (dtype == DType.FLOAT32) {
      source.asFloatBuffer().get(values);
      return values;
    }
    for (int at = 0; at < values.length; at++) {
      short bits = source.getShort();
      values[at] = dtype == DType.FLOAT16 ? widened(bits) : Float.intBitsToFloat(bits << 16);
    }
    return values;
  }

  public double[] toDoubleArray() {
    double[] values = new double[getSize()];
    dense(DType.FLOAT64).asDoubleBuffer().get(values);
    return values;
  }

  public long[] toLongArray() {
    long[] values = new long[getSize()];
    dense(DType.INT64).asLongBuffer().get(values);
    return values;
  }

  public int[] toIntArray() {
    int[] values = new int[getSize()];
    dense(DType.INT32).asIntBuffer().get(values);
    return values;
  }

  public short[] toShortArray() {
    short[] values = new short[getSize()];
    dense(DType.INT16).asShortBuffer().get(values);
    return values;
  }

  public byte[] toByteArray() {
    byte[] values = new byte[getSize()];
    dense(DType.UINT8, DType.INT8).get(values);
    return values;
  }

  public boolean[] toBooleanArray() {
    ByteBuffer source = dense(DType.BOOL);
    boolean[] values = new boolean[getSize()];
    for (int at = 0; at < values.length; at++) {
      values[at] = source.get() != 0;
    }
    return values;
  }

  @Override
  public String toString() {
    return getDtype() + Arrays.toString(shape);
  }

  boolean isReadOnly() {
    return bytes.isReadOnly();
  }

  private static ByteBuffer shareable(ByteBuffer buffer, DType dtype) {
    if (!Require.given(buffer, "the buffer").isDirect()) {
      throw new IllegalArgumentException(
          "the buffer is not direct; use ByteBuffer.allocateDirect, or Tensor.of for an array");
    }
    if (Require.given(dtype, "the dtype").getSize() > 1
        && buffer.order() != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException("the buffer is " + buffer.order()
          + "; call order(ByteOrder.nativeOrder()) before you fill it");
    }
    return buffer;
  }

  private static Tensor holding(int count, DType dtype, int[] shape) {
    Tensor tensor = zeros(dtype, shape);
    if (tensor.getSize() != count) {
      throw new IllegalArgumentException(
          "the array has " + count + " elements, and " + tensor + " has " + tensor.getSize());
    }
    return tensor;
  }

  /** Checks the shape and the strides, and gives the bytes up to the end of the last element. */
  private int extent() {
    if (shape.length > MAX_RANK) {
      throw new IllegalArgumentException(this + " has more than " + MAX_RANK + " axes");
    }
    if (strides != null && strides.length != shape.length) {
      throw new IllegalArgumentException(this + " cannot have " + strides.length + " strides");
    }
    // A double is exact for every size that passes, and cannot wrap around for one that does not.
    double count = 1;
    double last = 0;
    for (int axis = 0; axis < shape.length; axis++) {
      count *= Require.atLeast(0, shape[axis], "a size");
      if (strides != null) {
        last += (shape[axis] - 1.0) * Require.atLeast(0, strides[axis], "a stride");
      }
    }
    double reach = strides == null || count == 0 ? count : last + 1;
    if (Math.max(count, reach) * getDtype().getSize() > Integer.MAX_VALUE) {
      throw new IllegalArgumentException(this + " is beyond the 2 GiB that a buffer can hold");
    }
    return (int) reach * getDtype().getSize();
  }

  /** The elements in row-major order, if they have one of these dtypes. */
  private ByteBuffer dense(DType... wanted) {
    if (!Arrays.asList(wanted).contains(getDtype())) {
      throw new IllegalStateException("the tensor is " + this + ", expected " + wanted[0]);
    }
    if (strides == null) {
      return getBuffer();
    }
    int size = getDtype().getSize();
    byte[] gathered = new byte[getSize() * size];
    for (int at = 0; at < gathered.length; at++) {
      int element = 0;
      for (int axis = shape.length - 1, rest = at / size; axis >= 0; rest /= shape[axis--]) {
        element += rest % shape[axis] * strides[axis];
      }
      gathered[at] = bytes.get(element * size + at % size);
    }
    return ByteBuffer.wrap(gathered).order(ByteOrder.nativeOrder());
  }

  private static float widened(short half) {
    int magnitude = (half & 0x7fff) << 13;
    // The product corrects the exponent's bias, also for a subnormal number.
    float value = (half & 0x7c00) == 0x7c00 ? Float.intBitsToFloat(magnitude | 0x7f800000)
                                            : Float.intBitsToFloat(magnitude) * 0x1p112f;
    return half < 0 ? -value : value;
  }
}
