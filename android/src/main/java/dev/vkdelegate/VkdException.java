package dev.vkdelegate;

/**
 * A failure that the runtime reports. A call that was cancelled throws {@link
 * java.util.concurrent.CancellationException} instead, which Kotlin's coroutines understand.
 */
public final class VkdException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The failures of {@code vkd_status}, in its order. */
  public enum Status {
    /** The API was misused. */
    INVALID_ARGUMENT,
    IO_ERROR,
    /** The file is not a .vkd file, is damaged, or has a newer format. */
    INVALID_PROGRAM,
    /** There is no Vulkan 1.1 device, or none by that name. */
    NO_DEVICE,
    /** This device or this build cannot run the program. */
    UNSUPPORTED,
    /** A dtype, size, index or value is wrong. */
    INVALID_INPUT,
    OUT_OF_MEMORY,
    /** The device was lost or timed out. Close the module, and load it again. */
    DEVICE_ERROR,
    HOST_OPERATOR_FAILED,
    INTERNAL_ERROR;

    static Status of(int code) {
      return code >= 1 && code <= values().length ? values()[code - 1] : INTERNAL_ERROR;
    }
  }

  private final Status status;

  VkdException(Status status, String message) {
    super(message);
    this.status = status;
  }

  public Status getStatus() {
    return status;
  }
}
