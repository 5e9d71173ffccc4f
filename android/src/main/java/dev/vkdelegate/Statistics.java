package dev.vkdelegate;

/** What a module holds, and what it has done since it was loaded. */
public final class Statistics {
  private final long constantBytes;
  private final long memoryBytes;
  private final long dispatches;
  private final long submissions;
  private final boolean checked;

  Statistics(
      long constantBytes, long memoryBytes, long dispatches, long submissions, boolean checked) {
    this.constantBytes = constantBytes;
    this.memoryBytes = memoryBytes;
    this.dispatches = dispatches;
    this.submissions = submissions;
    this.checked = checked;
  }

  /** The device memory that holds weights and other constants. */
  public long getConstantBytes() {
    return constantBytes;
  }

  /** The device memory that holds activations, scratch and state. */
  public long getMemoryBytes() {
    return memoryBytes;
  }

  /** The shaders that runs have executed. */
  public long getDispatches() {
    return dispatches;
  }

  public long getSubmissions() {
    return submissions;
  }

  /** Whether the target passed the self-check on this device, in this load or an earlier one. */
  public boolean isChecked() {
    return checked;
  }
}
