import dev.vkdelegate.DType;
import dev.vkdelegate.Device;
import dev.vkdelegate.LoadOptions;
import dev.vkdelegate.Method;
import dev.vkdelegate.Module;
import dev.vkdelegate.Port;
import dev.vkdelegate.Tensor;
import dev.vkdelegate.VkdException.Status;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.FutureTask;

final class ModuleChecks extends Checks {
  private static final String FILE = "tensors \u00e9\ud83d\ude00.vkd";

  private static void assertWorks(Module module) throws Exception {
    Tensor x = Tensor.of(floats("x"), 3, 4);
    close(module.method("rows").run(x).get(0).toFloatArray(), floats("rows"));
    ranOnDevice(module);
  }

  static void loading() throws Exception {
    List<Device> devices = Device.list();
    equal(Module.getVersion(), string("version"));
    List<Double> fractions = new ArrayList<>();
    File cache = new File("cache \ud83d\ude00");
    LoadOptions options =
        new LoadOptions().device(devices.get(0)).target("portable").cacheDir(cache);
    options.selfCheck(true)
        .precompile(true)
        .timeoutMillis(60_000)
        .maxSubmissionMillis(50)
        .onProgress(fractions::add);
    try (Module module = Module.load(new File(FILE), options)) {
      assertWorks(module);
      equal(module.getDevice().toString(), devices.get(0).toString());
      equal(module.getDevice().getName(), string("device"));
      equal(module.getTarget(), "portable");
      check(module.getStatistics().isChecked(), "the self-check");
      equal(module.attachment("\ud83d\ude00"), new byte[] {0, -1, 0});
      equal(module.attachment("absent"), null);
    }
    check(fractions.size() > 2 && cache.list().length > 0, fractions);
    equal(fractions.get(fractions.size() - 1), 1.0);

    byte[] program = bytes(FILE);
    ByteBuffer padded = ByteBuffer.allocateDirect(program.length + 9);
    padded.position(3);
    padded.put(program).flip().position(3);
    try (Module first = Module.load(program, new LoadOptions().selfCheck(false).tuneMillis(1));
        Module second = Module.load(padded, new LoadOptions().selfCheck(false))) {
      equal(padded.position(), 3);
      equal(second.getStatistics().isChecked(), false);
      assertWorks(first);
      assertWorks(second);
    }
  }

  static void failedLoads() throws Exception {
    File file = new File(FILE);
    LoadOptions plain = new LoadOptions();
    fails(Status.IO_ERROR, "no \ud83d\ude00", () -> Module.load(new File("no \ud83d\ude00")));
    fails(Status.INVALID_PROGRAM, "", () -> Module.load(new byte[99], plain));
    fails(Status.INVALID_PROGRAM, "", () -> Module.load(new byte[0], plain));
    fails(Status.INVALID_ARGUMENT, "descriptor", () -> Module.load(-1, 0, 9, plain));
    fails(Status.NO_DEVICE, "abacus", () -> Module.load(file, new LoadOptions().device("abacus")));
    fails(
        Status.UNSUPPORTED, "abacus", () -> Module.load(file, new LoadOptions().target("abacus")));
    refused("the offset is -1", () -> Module.load(0, -1, 9, plain));
    refused("the path has a null character", () -> Module.load(new File(FILE + "\0")));
    fails(NullPointerException.class, "options is null", () -> Module.load(file, null));

    fails(CancellationException.class, "",
        () -> Module.load(file, new LoadOptions().cancelIf(() -> true)));
    for (double point : new double[] {0, 0.1, 1}) {
      LoadOptions throwing = new LoadOptions().onProgress(fraction -> {
        if (fraction >= point) {
          throw new ArithmeticException("mine");
        }
      });
      fails(ArithmeticException.class, "mine", () -> Module.load(file, throwing));
    }
    Thread.currentThread().interrupt();
    fails(CancellationException.class, "", () -> Module.load(file));
    check(Thread.interrupted(), "the thread stays interrupted");
    try (Module module = Module.load(file)) {
      fails(Status.UNSUPPORTED, "has no tokenizer", module::text);
      assertWorks(module);
    }
  }

  static void shapesAndBuffers() throws Exception {
    try (Module module = load(FILE)) {
      Method rows = module.method("rows");
      Port input = rows.getInputs().get(0);
      equal(input.getDtype(), DType.FLOAT32);
      equal(new int[][] {input.getMinShape(), input.getMaxShape()}, new int[][] {{1, 4}, {8, 4}});
      equal(rows.getOutputs().get(1).getKey(), "positive");

      ByteBuffer memory = ByteBuffer.allocateDirect(99).order(ByteOrder.nativeOrder());
      memory.position(5);
      Tensor x = Tensor.wrap(memory, DType.FLOAT32, 3, 4);
      List<Tensor> empty = rows.run(x);
      equal(empty.get(1).getShape(), new int[] {0, 2});
      memory.put(bytes("x"));
      Tensor mine = Tensor.zeros(DType.FLOAT32, 3, 2);
      List<Tensor> results = rows.runInto(Arrays.asList(mine, null), x);
      check(results.get(0) == mine, "the output is the caller's");
      close(mine.toFloatArray(), floats("rows"));
      int count = bytes("positive").length / 16;
      equal(results.get(1).toLongArray(), tensor("positive", DType.INT64, count, 2).toLongArray());
      equal(empty.get(0).toFloatArray(), new float[6]);

      Tensor everyOther =
          Tensor.wrap(x.getBuffer(), DType.FLOAT32, new int[] {2, 4}, new int[] {8, 1});
      float[] all = floats("rows");
      float[] wanted = {all[0], all[1], all[4], all[5]};
      close(rows.run(everyOther).get(0).toFloatArray(), wanted);
      close(rows.run(Tensor.of(everyOther.toFloatArray(), 2, 4)).get(0).toFloatArray(), wanted);
      ranOnDevice(module);
    }
  }

  static void dtypes() throws Exception {
    long[] longs = {-1, 1L << 40};
    short[] halves = {0x3e00, (short) 0x8001, 0x7c00, 0x7e00};
    try (Module module = load(FILE)) {
      List<Tensor> out = module.method("flip").run(Tensor.of(longs, 2),
          Tensor.of(new int[] {7, -8}, 2), Tensor.of(new short[] {1, -2}, 2),
          Tensor.of(new byte[] {1, -2}, 2), Tensor.of(new byte[] {3, -4}, 2).view(DType.INT8),
          Tensor.of(new boolean[] {true, false}, 2),
          Tensor.of(new short[] {0x3e00, (short) 0xc000}, 2).view(DType.FLOAT16),
          Tensor.of(new short[] {0x3fc0, (short) 0xc000}, 2).view(DType.BFLOAT16));
      equal(out.get(0).toLongArray(), new long[] {1L << 40, -1});
      equal(out.get(1).toIntArray(), new int[] {-8, 7});
      equal(out.get(2).toShortArray(), new short[] {-2, 1});
      equal(out.get(3).toByteArray(), new byte[] {-2, 1});
      equal(out.get(4).toByteArray(), new byte[] {-4, 3});
      equal(out.get(5).toBooleanArray(), new boolean[] {false, true});
      equal(out.get(6).toFloatArray(), new float[] {-2, 1.5f});
      equal(out.get(7).toFloatArray(), new float[] {-2, 1.5f});
      equal(out.toString(),
          "[int64[2], int32[2], int16[2], uint8[2], int8[2], bool[2], float16[2], bfloat16[2]]");
      ranOnDevice(module);
    }
    equal(Tensor.of(halves, 4).view(DType.FLOAT16).toFloatArray(),
        new float[] {1.5f, -0x1p-24f, Float.POSITIVE_INFINITY, Float.NaN});
    equal(Tensor.of(new double[] {0.1}).toDoubleArray(), new double[] {0.1});
  }

  static void badInput() throws Exception {
    ByteBuffer direct = ByteBuffer.allocateDirect(16);
    refused(
        "the array has 3 elements, and float32[2, 2] has 4", () -> Tensor.of(new float[3], 2, 2));
    refused("a size is -1", () -> Tensor.zeros(DType.INT8, -1));
    refused("2 GiB", () -> Tensor.zeros(DType.INT8, 65536, 65536));
    refused("more than 16 axes", () -> Tensor.zeros(DType.INT8, new int[17]));
    refused("not direct", () -> Tensor.wrap(ByteBuffer.allocate(4), DType.INT8, 4));
    refused("nativeOrder", () -> Tensor.wrap(direct, DType.FLOAT32, 4));
    refused("needs 17 bytes", () -> Tensor.wrap(direct, DType.INT8, 17));
    refused("needs 17 bytes", () -> Tensor.wrap(direct, DType.INT8, new int[] {2}, new int[] {16}));
    refused("a stride is -1", () -> Tensor.wrap(direct, DType.INT8, new int[] {2}, new int[] {-1}));
    refused(
        "cannot have 0 strides", () -> Tensor.wrap(direct, DType.INT8, new int[] {2}, new int[0]));
    Tensor x = Tensor.zeros(DType.FLOAT32, 1, 4);
    refused("another size", () -> x.view(DType.INT64));
    fails(IllegalStateException.class, "is float32[1, 4], expected int64", x::toLongArray);
    try (Module module = load(FILE)) {
      Method rows = module.method("rows");
      refused("no method 'row'; the program has forward, rows", () -> module.method("row"));
      fails(Status.INVALID_INPUT, "expected 1 inputs", () -> rows.run(x, x));
      fails(Status.INVALID_INPUT, "int32", () -> rows.run(x.view(DType.INT32)));
      fails(Status.INVALID_INPUT, "9", () -> rows.run(Tensor.zeros(DType.FLOAT32, 9, 4)));
      fails(NullPointerException.class, "input 0 is null", () -> rows.run((Tensor) null));
      fails(Status.INVALID_INPUT, "expected 2 outputs", () -> rows.runInto(Arrays.asList(x), x));
      fails(Status.INVALID_ARGUMENT, "output 0 needs room",
          () -> rows.runInto(Arrays.asList(x, null), x));
      Tensor fixed = Tensor.wrap(
          direct.asReadOnlyBuffer().order(ByteOrder.nativeOrder()), DType.FLOAT32, 1, 2);
      refused("output 0 is read-only", () -> rows.runInto(Arrays.asList(fixed, null), x));
      assertWorks(module);
    }
  }

  static void state() {
    try (Module module = load(FILE)) {
      Method count = module.method("count");
      Tensor two = Tensor.of(new float[] {2});
      module.seed(7);
      float[] drawn = count.run(two).get(1).toFloatArray();
      List<Tensor> second = count.run(two);
      equal(second.get(0).toFloatArray(), new float[] {4});
      check(!Arrays.equals(second.get(1).toFloatArray(), drawn), "each run draws anew");
      module.reset();
      equal(count.run(two).get(0).toFloatArray(), new float[] {2});
      module.seed(7);
      equal(count.run(two).get(1).toFloatArray(), drawn);
      ranOnDevice(module);
    }
  }

  static void threads() throws Exception {
    Module module = load(FILE);
    List<FutureTask<Object>> tasks = new ArrayList<>();
    while (tasks.size() < 4) {
      tasks.add(elsewhere(() -> {
        for (int run = 0; run < 10; run++) {
          assertWorks(module);
        }
        return null;
      }));
    }
    for (FutureTask<Object> task : tasks) {
      task.get();
    }

    Runnable endless = () -> module.method("spin").run(Tensor.of(new long[] {Long.MAX_VALUE}));
    Thread.currentThread().interrupt();
    fails(CancellationException.class, "stopped", endless);
    check(Thread.interrupted(), "the thread stays interrupted");
    assertWorks(module);

    FutureTask<Object> closing = elsewhere(() -> {
      Thread.sleep(500);
      module.close();
      return null;
    });
    fails(CancellationException.class, "stopped", endless);
    module.close();
    closing.get();
    fails(IllegalStateException.class, "the module is closed", endless);
    fails(IllegalStateException.class, "the module is closed", module::reset);
    fails(IllegalStateException.class, "the module is closed", module::text);
    equal(module.getTarget(), "portable");
  }

  static void withoutText() throws Exception {
    try (Module module = load(FILE)) {
      fails(Status.UNSUPPORTED, "has no text library", module::text);
      assertWorks(module);
    }
  }

  static void withoutDriver() {
    equal(Device.list().size(), 0);
    fails(Status.NO_DEVICE, "Vulkan", () -> load(FILE));
  }
}
