package dev.vkdelegate;

/** A turn of a conversation. */
public final class Message {
  private final String role;
  private final String content;

  Message(byte[] role, byte[] content) {
    this.role = Utf8.decode(role);
    this.content = Utf8.decode(content);
  }

  public String getRole() {
    return role;
  }

  public String getContent() {
    return content;
  }

  @Override
  public String toString() {
    return role + ": " + content;
  }
}
