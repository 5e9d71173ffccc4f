import dev.vkdelegate.DType;
import dev.vkdelegate.LoadOptions;
import dev.vkdelegate.Module;
import dev.vkdelegate.Tensor;
import dev.vkdelegate.VkdException;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;

/** What the checks share. tests/test_java.py leaves inputs and eager's results in their folder. */
class Checks {
  /** Runs the static method that the arguments name, as in "ModuleChecks loading". */
  public static void main(String[] arguments) throws Exception {
    Class.forName(arguments[0]).getDeclaredMethod(arguments[1]).invoke(null);
    System.out.print("passed");
  }

  static Module load(String name) {
    return Module.load(new File(name), new LoadOptions());
  }

  static byte[] bytes(String name) throws IOException {
    return Files.readAllBytes(Paths.get(name));
  }

  static String string(String name) throws IOException {
    return new String(bytes(name), StandardCharsets.UTF_8);
  }

  static Tensor tensor(String name, DType dtype, int... shape) throws IOException {
    Tensor tensor = Tensor.zeros(dtype, shape);
    equal(tensor.getBuffer().put(bytes(name)).remaining(), 0);
    return tensor;
  }

  static float[] floats(String name) throws IOException {
    return tensor(name, DType.FLOAT32, bytes(name).length / 4).toFloatArray();
  }

  static void check(boolean holds, Object what) {
    if (!holds) {
      throw new AssertionError(what);
    }
  }

  static void equal(Object got, Object wanted) {
    check(Objects.deepEquals(got, wanted), Arrays.deepToString(new Object[] {got, wanted}));
  }

  static void close(float[] got, float[] wanted) {
    equal(got.length, wanted.length);
    for (int at = 0; at < got.length; at++) {
      check(Math.abs(got[at] - wanted[at]) < 1e-4, got[at] + " is not " + wanted[at]);
    }
  }

  static <T extends Throwable> T fails(Class<T> type, String words, Runnable work) {
    try {
      work.run();
    } catch (RuntimeException error) {
      if (error.getClass() != type || !error.getMessage().contains(words)) {
        throw new AssertionError("expected " + type + " with: " + words, error);
      }
      return type.cast(error);
    }
    throw new AssertionError("nothing failed with: " + words);
  }

  static void fails(VkdException.Status status, String words, Runnable work) {
    equal(fails(VkdException.class, words, work).getStatus(), status);
  }

  static void refused(String words, Runnable work) {
    fails(IllegalArgumentException.class, words, work);
  }

  static <T> FutureTask<T> elsewhere(Callable<T> work) {
    FutureTask<T> task = new FutureTask<>(work);
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return task;
  }

  static void ranOnDevice(Module module) {
    check(module.getStatistics().getDispatches() > 0, "nothing was dispatched");
  }
}
