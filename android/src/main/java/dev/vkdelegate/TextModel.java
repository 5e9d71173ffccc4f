package dev.vkdelegate;

import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/**
 * Generates, chats, transcribes and embeds. {@link Module#text} gives it, and closing either closes
 * both. Starting a generation, or changing the conversation, ends the generation before it.
 */
public final class TextModel implements AutoCloseable {
  public enum Ability { COMPLETE, CHAT, SEE, TRANSCRIBE, EMBED }

  private final Handle handle;

  TextModel(Handle handle, long module) {
    this.handle = handle;
    try {
      handle.text = NativeText.create(module);
    } catch (UnsatisfiedLinkError error) {
      throw new VkdException(VkdException.Status.UNSUPPORTED,
          "this build of vkdelegate has no text library; build it with VKD_BUILD_TEXT=ON");
    }
  }

  public Set<Ability> getAbilities() {
    int bits = call(NativeText::abilities);
    Set<Ability> abilities = EnumSet.allOf(Ability.class);
    abilities.removeIf(ability -> (bits >> ability.ordinal() & 1) == 0);
    return abilities;
  }

  /** The tokens that fit into the cache, or into a text to embed. */
  public int getMaxTokens() {
    return call(NativeText::maxTokens);
  }

  public int[] tokenize(String content) {
    return tokenize(content, false, false);
  }

  /**
   * {@code addSpecial} puts the tokenizer's own tokens around the text. Only with {@code
   * parseSpecial} can the text spell a special token.
   */
  public int[] tokenize(String content, boolean addSpecial, boolean parseSpecial) {
    byte[] bytes = Utf8.encode(content, "the text");
    return call(text -> NativeText.tokenize(text, bytes, addSpecial, parseSpecial));
  }

  public String detokenize(int... tokens) {
    Require.given(tokens, "the array of tokens");
    return Utf8.decode(call(text -> NativeText.detokenize(text, tokens)));
  }

  public Generation complete(String prompt) {
    return complete(prompt, new TextOptions());
  }

  /** Continues a prompt, or for an encoder-decoder answers it. */
  public Generation complete(String prompt, TextOptions options) {
    byte[] bytes = Utf8.encode(prompt, "the prompt");
    return start(options, text -> NativeText.complete(text, bytes, options));
  }

  public Generation reply() {
    return reply(new TextOptions());
  }

  /** Answers the conversation. The answer becomes its last message, and grows with each piece. */
  public Generation reply(TextOptions options) {
    return start(options, text -> NativeText.reply(text, options));
  }

  /** For a sound of one channel. */
  public Generation transcribe(float[] samples, int rate) {
    return transcribe(samples, rate, 1, new TextOptions());
  }

  /**
   * Takes interleaved samples from -1 to 1, at {@code rate} per second. Each piece is a segment.
   */
  public Generation transcribe(float[] samples, int rate, int channels, TextOptions options) {
    Require.atLeast(1, rate, "the rate");
    Require.atLeast(1, channels, "the number of channels");
    if (Require.given(samples, "the array of samples").length % channels != 0) {
      throw new IllegalArgumentException(
          samples.length + " samples cannot be divided among " + channels + " channels");
    }
    return start(options, text -> NativeText.transcribe(text, samples, rate, channels, options));
  }

  /** Logs a warning if the text is longer than the model takes. */
  public float[] embed(String content) {
    byte[] bytes = Utf8.encode(content, "the text");
    return call(text -> NativeText.embed(text, bytes));
  }

  /** The role is "system", "user", "assistant", or another word that the chat template knows. */
  public void addMessage(String role, String content, RgbImage... images) {
    byte[] roleBytes = Utf8.encodeTerminated(role, "the role");
    byte[] contentBytes = Utf8.encode(content, "the message");
    change(text -> {
      int count = NativeText.messageCount(text);
      NativeText.addMessage(text, roleBytes, contentBytes);
      try {
        for (RgbImage image : Require.given(images, "the array of images")) {
          Require.given(image, "an image");
          NativeText.addImage(text, image.pixels, image.width, image.height);
        }
      } catch (RuntimeException error) {
        NativeText.cut(text, count);
        throw error;
      }
    });
  }

  /** A copy of the conversation. */
  public List<Message> getMessages() {
    return call(text -> {
      List<Message> messages = new ArrayList<>();
      for (int count = NativeText.messageCount(text); messages.size() < count;) {
        messages.add(NativeText.message(text, messages.size()));
      }
      return messages;
    });
  }

  /** Keeps the first {@code count} messages. */
  public void cut(int count) {
    Require.atLeast(0, count, "the number of messages");
    change(text -> NativeText.cut(text, count));
  }

  /** Takes a JSON object for the chat template, such as {@code {"enable_thinking": false}}. */
  public void setVariables(String json) {
    byte[] bytes = Utf8.encodeTerminated(json, "the JSON");
    change(text -> NativeText.setVariables(text, bytes));
  }

  /** The prompt for an answer to the whole conversation. */
  public int[] chatTokens() {
    return call(NativeText::chatTokens);
  }

  /** The conversation as JSON, which any model and device can restore. */
  public String save() {
    return Utf8.decode(call(NativeText::save));
  }

  /** After a failure, the conversation is as it was. */
  public void restore(String saved) {
    byte[] bytes = Utf8.encode(saved, "the saved conversation");
    change(text -> NativeText.restore(text, bytes));
  }

  /** Closes the module. */
  @Override
  public void close() {
    handle.close();
  }

  private <T> T call(LongFunction<T> work) {
    return handle.call(module -> work.apply(handle.text));
  }

  private void change(LongConsumer work) {
    handle.change(module -> work.accept(handle.text));
  }

  private Generation start(TextOptions options, LongConsumer work) {
    Require.given(options, "options");
    Generation generation = new Generation(handle);
    change(text -> {
      work.accept(text);
      handle.generation = generation;
    });
    return generation;
  }
}
