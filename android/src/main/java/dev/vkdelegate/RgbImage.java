package dev.vkdelegate;

/** An image to show to a model. Its rows go from the top, and it keeps a copy of them. */
public final class RgbImage {
  final byte[] pixels;
  final int width;
  final int height;

  private RgbImage(byte[] pixels, int width, int height) {
    this.pixels = pixels;
    this.width = width;
    this.height = height;
  }

  /** From a byte each for red, green and blue. */
  public static RgbImage fromRgb(byte[] pixels, int width, int height) {
    requireSize(Require.given(pixels, "the array of pixels").length, 3, width, height);
    return new RgbImage(pixels.clone(), width, height);
  }

  /** From what {@code Bitmap.getPixels} gives. Transparent parts become white. */
  public static RgbImage fromArgb(int[] pixels, int width, int height) {
    requireSize(Require.given(pixels, "the array of pixels").length, 1, width, height);
    byte[] rgb = new byte[Math.multiplyExact(3, pixels.length)];
    int at = 0;
    for (int pixel : pixels) {
      int alpha = pixel >>> 24;
      for (int shift = 16; shift >= 0; shift -= 8) {
        rgb[at++] = (byte) (((pixel >> shift & 255) * alpha + 255 * (255 - alpha) + 127) / 255);
      }
    }
    return new RgbImage(rgb, width, height);
  }

  private static void requireSize(int length, int perPixel, int width, int height) {
    long count = Require.atLeast(1, width, "the width") * Require.atLeast(1, height, "the height");
    if (length % perPixel != 0 || length / perPixel != count) {
      throw new IllegalArgumentException("the array has " + length + " elements, expected "
          + perPixel + " for each of " + width + " by " + height + " pixels");
    }
  }
}
