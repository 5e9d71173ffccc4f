package dev.vkdelegate;

import java.io.File;
import java.util.function.BooleanSupplier;
import java.util.function.DoubleConsumer;

/** How to load a module. {@code vkd_load_options} in the C header has the defaults. */
public final class LoadOptions {
  // C++ reads these.
  private byte[] device;
  private byte[] target;
  private byte[] cacheDir;
  private int selfCheck;
  private boolean precompile;
  private long tuneMillis;
  private long timeoutMillis;
  private double maxSubmissionMillis;

  private DoubleConsumer onProgress = fraction -> {};
  private BooleanSupplier isCancelled = () -> false;

  /** An index, or a part of a name. */
  public LoadOptions device(String name) {
    device = Utf8.encodeTerminated(name, "the device");
    return this;
  }

  public LoadOptions device(Device chosen) {
    return device(Integer.toString(Require.given(chosen, "the device").getIndex()));
  }

  /** The name of one of the program's targets, such as "portable". */
  public LoadOptions target(String name) {
    target = Utf8.encodeTerminated(name, "the target");
    return this;
  }

  /** Where compiled pipelines and the results of checks and tuning are kept for the next load. */
  public LoadOptions cacheDir(File folder) {
    cacheDir = Utf8.encodeTerminated(Require.given(folder, "the folder").getPath(), "the folder");
    return this;
  }

  /** Whether a first load checks its target's results, and falls back if they are wrong. */
  public LoadOptions selfCheck(boolean isOn) {
    selfCheck = isOn ? 2 : 1;
    return this;
  }

  /** Whether the load builds every pipeline, so that no run waits for a compiler. */
  public LoadOptions precompile(boolean isOn) {
    precompile = isOn;
    return this;
  }

  /** Times the program's kernels for up to so long, and takes the fastest. 0 turns that off. */
  public LoadOptions tuneMillis(long budget) {
    tuneMillis = Require.atLeast(0, budget, "the budget");
    return this;
  }

  /** How long one submission may take. */
  public LoadOptions timeoutMillis(long timeout) {
    timeoutMillis = Require.atLeast(1, timeout, "the timeout");
    return this;
  }

  /** Cuts runs into submissions of about this time, so that the display's work can come between. */
  public LoadOptions maxSubmissionMillis(double time) {
    maxSubmissionMillis = time;
    return this;
  }

  /**
   * Is called on the loading thread, with a fraction that ends at 1. If it throws, so does the
   * load.
   */
  public LoadOptions onProgress(DoubleConsumer listener) {
    onProgress = Require.given(listener, "the listener");
    return this;
  }

  /**
   * Is asked on the loading thread, between steps. Interrupting that thread also cancels a load.
   */
  public LoadOptions cancelIf(BooleanSupplier condition) {
    isCancelled = Require.given(condition, "the condition");
    return this;
  }

  /** Called from C++. */
  private boolean goesOn(double fraction) {
    onProgress.accept(fraction);
    return !isCancelled.getAsBoolean() && !Thread.currentThread().isInterrupted();
  }
}
