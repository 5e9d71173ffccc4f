package dev.vkdelegate;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.stream.Collectors;

/**
 * A .vkd program on a device. Any thread may use it, and calls take turns. It holds device memory
 * until it is closed, and needs neither its file nor its bytes after the load.
 */
public final class Module implements AutoCloseable {
  private final Handle handle;
  private final Device device;
  private final String target;
  private final List<Method> methods = new ArrayList<>();
  private TextModel text;

  private Module(long module) {
    handle = new Handle(module);
    try {
      device = Native.device(module);
      target = Utf8.decode(Native.target(module));
      Native.listMethods(module, handle, methods);
    } catch (RuntimeException | Error error) {
      handle.close();
      throw error;
    }
  }

  /** The runtime's version, such as "0.1.0". */
  public static String getVersion() {
    return Utf8.decode(Native.version());
  }

  public static Module load(File file) {
    return load(file, new LoadOptions());
  }

  public static Module load(File file, LoadOptions options) {
    byte[] path = Utf8.encodeTerminated(Require.given(file, "the file").getPath(), "the path");
    return new Module(Native.loadFile(path, Require.given(options, "options")));
  }

  public static Module load(byte[] program, LoadOptions options) {
    return load(ByteBuffer.wrap(Require.given(program, "the program")), options);
  }

  /** Loads what lies between the position and the limit. Only a direct buffer is read in place. */
  public static Module load(ByteBuffer program, LoadOptions options) {
    ByteBuffer bytes = Require.given(program, "the program").slice();
    if (!bytes.isDirect()) {
      bytes = ByteBuffer.allocateDirect(bytes.capacity()).put(bytes);
    }
    return new Module(Native.loadMemory(bytes, Require.given(options, "options")));
  }

  /** Loads a part of an open file, such as an asset that is not compressed. The file stays open. */
  public static Module load(int descriptor, long offset, long length, LoadOptions options) {
    Require.atLeast(0, offset, "the offset");
    Require.atLeast(0, length, "the length");
    Require.given(options, "options");
    return new Module(Native.loadDescriptor(descriptor, offset, length, options));
  }

  public Device getDevice() {
    return device;
  }

  public String getTarget() {
    return target;
  }

  public List<Method> getMethods() {
    return Collections.unmodifiableList(methods);
  }

  public Method method(String name) {
    for (Method method : methods) {
      if (method.getName().equals(name)) {
        return method;
      }
    }
    throw new IllegalArgumentException("there is no method '" + name + "'; the program has "
        + methods.stream().map(Method::getName).collect(Collectors.joining(", ")));
  }

  /** Runs the method "forward". */
  public List<Tensor> run(Tensor... inputs) {
    return method("forward").run(inputs);
  }

  /** The one text model of a program that was exported from transformers with its tokenizer. */
  public TextModel text() {
    return handle.call(module -> {
      if (text == null) {
        text = new TextModel(handle, module);
      }
      return text;
    });
  }

  /** Puts mutable buffers back to their exported values, and random numbers back to their seed. */
  public void reset() {
    handle.change(Native::reset);
  }

  /** The random numbers of later runs depend on this seed alone. */
  public void seed(long seed) {
    handle.run(module -> Native.seed(module, seed));
  }

  /** The bytes that the export attached under a name, or null if there are none. */
  public byte[] attachment(String name) {
    byte[] bytes = Utf8.encodeTerminated(name, "the name");
    return handle.call(module -> Native.attachment(module, bytes));
  }

  public Statistics getStatistics() {
    return handle.call(Native::statistics);
  }

  /**
   * Cancels a run on another thread, waits for it, and frees the module. It may be called again.
   */
  @Override
  public void close() {
    handle.close();
  }
}
