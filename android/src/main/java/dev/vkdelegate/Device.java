package dev.vkdelegate;

import java.util.ArrayList;
import java.util.List;

/** A Vulkan 1.1 device that can compute. */
public final class Device {
  /** In the order of {@code vkd_device_type}. */
  public enum Type { OTHER, INTEGRATED_GPU, DISCRETE_GPU, VIRTUAL_GPU, SOFTWARE }

  private final int index;
  private final Type type;
  private final String name;
  private final String driver;

  Device(int index, int type, byte[] name, byte[] driver) {
    this.index = index;
    this.type = Type.values()[type];
    this.name = Utf8.decode(name);
    this.driver = Utf8.decode(driver);
  }

  public int getIndex() {
    return index;
  }

  public Type getType() {
    return type;
  }

  public String getName() {
    return name;
  }

  public String getDriver() {
    return driver;
  }

  /** Gives an empty list on a system that has no Vulkan 1.1. */
  public static List<Device> list() {
    List<Device> devices = new ArrayList<>();
    try {
      Native.listDevices(devices);
    } catch (VkdException error) {
      if (error.getStatus() != VkdException.Status.NO_DEVICE) {
        throw error;
      }
    }
    return devices;
  }

  @Override
  public String toString() {
    return name + " (" + driver + ")";
  }
}
