package dev.vkdelegate;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.function.BooleanSupplier;
import java.util.logging.Level;
import java.util.logging.Logger;

/** The C API. Its callers check for null, and hold the {@link Handle} of a module. */
final class Native {
  private static final Logger LOGGER = Logger.getLogger("dev.vkdelegate");
  private static final int CANCELLED = 11;

  static {
    System.loadLibrary("vkdelegate_jni");
  }

  private Native() {}

  /** Called from C++. */
  private static void log(int level, byte[] message) {
    LOGGER.log(level == 0 ? Level.WARNING : Level.SEVERE, Utf8.decode(message));
  }

  /** Called from C++. */
  private static void fail(int status, byte[] message) {
    if (status == CANCELLED) {
      throw new CancellationException(Utf8.decode(message));
    }
    throw new VkdException(VkdException.Status.of(status), Utf8.decode(message));
  }

  static native byte[] version();
  static native void listDevices(List<Device> devices);
  static native long loadFile(byte[] path, LoadOptions options);
  static native long loadMemory(ByteBuffer direct, LoadOptions options);
  static native long loadDescriptor(int descriptor, long offset, long length, LoadOptions options);
  static native void destroy(long module);
  static native Device device(long module);
  static native byte[] target(long module);
  static native Statistics statistics(long module);
  static native void listMethods(long module, Handle owner, List<Method> methods);
  static native byte[] attachment(long module, byte[] name);
  static native void run(
      long module, int method, Tensor[] inputs, Tensor[] outputs, BooleanSupplier shouldStop);
  static native void reset(long module);
  static native void seed(long module, long seed);
}
