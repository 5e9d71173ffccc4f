package dev.vkdelegate;

/** How to generate. What is not set follows the model's own generation settings. */
public final class TextOptions {
  // C++ reads these.
  private Long maxNewTokens;
  private Long topK;
  private Long seed;
  private Double temperature;
  private Double topP;
  private Double minP;
  private Double repetitionPenalty;
  private byte[][] stops = {};
  private boolean parseSpecial;
  private byte[] language;
  private boolean translate;
  private boolean timestamps;

  /** With 0, it goes on until the model stops or its cache is full. */
  public TextOptions maxNewTokens(int count) {
    maxNewTokens = Require.atLeast(0, count, "maxNewTokens");
    return this;
  }

  /** 0 takes the likeliest token. */
  public TextOptions temperature(double value) {
    temperature = value;
    return this;
  }

  /** 0 keeps all tokens. */
  public TextOptions topK(int count) {
    topK = Require.atLeast(0, count, "topK");
    return this;
  }

  public TextOptions topP(double value) {
    topP = value;
    return this;
  }

  public TextOptions minP(double value) {
    minP = value;
    return this;
  }

  public TextOptions repetitionPenalty(double value) {
    repetitionPenalty = value;
    return this;
  }

  /** Repeats the draws on one device and target. */
  public TextOptions seed(long value) {
    seed = value;
    return this;
  }

  /** The text ends before the first of these. */
  public TextOptions stop(String... strings) {
    byte[][] encoded = new byte[Require.given(strings, "the array of stop strings").length][];
    for (int at = 0; at < encoded.length; at++) {
      encoded[at] = Utf8.encodeTerminated(strings[at], "a stop string");
    }
    stops = encoded;
    return this;
  }

  /** Lets the prompt of {@code complete} spell special tokens. Leave it off for a user's text. */
  public TextOptions parseSpecial(boolean isOn) {
    parseSpecial = isOn;
    return this;
  }

  /** The language of speech, such as "de". Without it, the language is detected. */
  public TextOptions language(String code) {
    language = Utf8.encodeTerminated(code, "the language");
    return this;
  }

  /** Whether speech is translated into English. */
  public TextOptions translate(boolean isOn) {
    translate = isOn;
    return this;
  }

  /** Whether even a short sound comes in segments with their own times. */
  public TextOptions timestamps(boolean isOn) {
    timestamps = isOn;
    return this;
  }
}
