package dev.vkdelegate;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.concurrent.CancellationException;

/**
 * Text that a model is writing. The model runs on the thread that takes the pieces, and each piece
 * comes once, so a second loop goes on where the first one stopped.
 */
public final class Generation implements Iterable<Piece> {
  private final Handle handle;
  private volatile boolean ended;

  Generation(Handle handle) {
    this.handle = handle;
  }

  /** Ends the loop over the pieces without an exception, even in a long prompt. Never waits. */
  public void cancel() {
    ended = true;
  }

  /** Takes all remaining pieces, and joins their text. */
  public String readText() {
    StringBuilder text = new StringBuilder();
    for (Piece piece : this) {
      text.append(piece.getText());
    }
    return text.toString();
  }

  @Override
  public Iterator<Piece> iterator() {
    return new Iterator<Piece>() {
      private Piece ahead;

      @Override
      public boolean hasNext() {
        if (ahead == null) {
          ahead = step();
        }
        return ahead != null;
      }

      @Override
      public Piece next() {
        if (!hasNext()) {
          throw new NoSuchElementException("the generation has ended");
        }
        Piece piece = ahead;
        ahead = null;
        return piece;
      }
    };
  }

  /** Gives null at the end. */
  private Piece step() {
    try {
      return ended ? null : handle.call(module -> ended ? null : generate());
    } catch (IllegalStateException error) { // which a CancellationException is too
      if (ended) {
        return null;
      }
      throw handle.isClosed() ? new CancellationException("the module is closed") : error;
    }
  }

  private Piece generate() {
    if (handle.generation != this) {
      throw new IllegalStateException("this generation has ended, since it failed, another has "
          + "started, or the conversation or the module's state has changed");
    }
    // The runtime only asks during a long step.
    if (handle.shouldStop()) {
      throw new CancellationException("the thread was interrupted");
    }
    handle.generation = null; // which stays so after a failure
    Piece piece = NativeText.next(handle.text, () -> ended || handle.shouldStop());
    handle.generation = this;
    if (piece.getFinish() != Piece.Finish.UNFINISHED) {
      ended = true;
    }
    return piece;
  }
}
