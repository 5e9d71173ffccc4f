package dev.vkdelegate;

import java.util.function.BooleanSupplier;

/** The text library's C API, which a build of the JNI library may lack. */
final class NativeText {
  private NativeText() {}

  static native long create(long module);
  static native void destroy(long text);
  /** A bit for each {@link TextModel.Ability}. */
  static native int abilities(long text);
  static native int maxTokens(long text);
  static native int messageCount(long text);
  static native int[] tokenize(long text, byte[] utf8, boolean addSpecial, boolean parseSpecial);
  static native byte[] detokenize(long text, int[] tokens);
  static native void complete(long text, byte[] prompt, TextOptions options);
  static native void reply(long text, TextOptions options);
  static native void transcribe(
      long text, float[] samples, int rate, int channels, TextOptions options);
  static native Piece next(long text, BooleanSupplier shouldStop);
  static native void addMessage(long text, byte[] role, byte[] content);
  static native void addImage(long text, byte[] pixels, int width, int height);
  static native Message message(long text, int index);
  static native void cut(long text, int count);
  static native void setVariables(long text, byte[] json);
  static native int[] chatTokens(long text);
  static native byte[] save(long text);
  static native void restore(long text, byte[] json);
  static native float[] embed(long text, byte[] utf8);
}
