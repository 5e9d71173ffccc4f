package dev.vkdelegate;

/** A step of a {@link Generation}, which is a token or a segment of speech. */
public final class Piece {
  /** Why a piece is the last, in the order of {@code vkd_text_finish}. */
  public enum Finish { UNFINISHED, ENDED, STOP_STRING, MAX_TOKENS, CACHE_FULL }

  private final String text;
  private final Finish finish;
  private final int token;
  private final int readTokens;
  private final int droppedMessages;
  private final double start;
  private final double end;
  private final String language;

  Piece(byte[] text, int finish, int token, int readTokens, int droppedMessages, double start,
      double end, byte[] language) {
    this.text = Utf8.decode(text);
    this.finish = Finish.values()[finish];
    this.token = token;
    this.readTokens = readTokens;
    this.droppedMessages = droppedMessages;
    this.start = start;
    this.end = end;
    this.language = Utf8.decode(language);
  }

  /** Whole characters, and perhaps none. */
  public String getText() {
    return text;
  }

  public Finish getFinish() {
    return finish;
  }

  /** It is -1 for speech. */
  public int getToken() {
    return token;
  }

  /** The tokens that this step put into the cache. */
  public int getReadTokens() {
    return readTokens;
  }

  /** The oldest messages of the conversation, for which the cache has no room. */
  public int getDroppedMessages() {
    return droppedMessages;
  }

  /** Where a segment of speech starts, in seconds. */
  public double getStart() {
    return start;
  }

  public double getEnd() {
    return end;
  }

  /** The language of speech, such as "de". For text it is empty. */
  public String getLanguage() {
    return language;
  }

  @Override
  public String toString() {
    return text;
  }
}
