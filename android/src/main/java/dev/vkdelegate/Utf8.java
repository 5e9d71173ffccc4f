package dev.vkdelegate;

import java.nio.charset.StandardCharsets;

/** Strings as they cross JNI. */
final class Utf8 {
  private Utf8() {}

  static String decode(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }

  static byte[] encode(String text, String name) {
    Require.given(text, name);
    // getBytes would silently make a question mark of half a surrogate pair.
    for (int at = 0; at < text.length(); at = text.offsetByCodePoints(at, 1)) {
      if (Character.getType(text.codePointAt(at)) == Character.SURROGATE) {
        throw new IllegalArgumentException(name + " has half a surrogate pair at index " + at);
      }
    }
    return text.getBytes(StandardCharsets.UTF_8);
  }

  /** For a string that C ends at its first null character. */
  static byte[] encodeTerminated(String text, String name) {
    if (Require.given(text, name).indexOf('\0') >= 0) {
      throw new IllegalArgumentException(name + " has a null character");
    }
    return encode(text, name);
  }
}
