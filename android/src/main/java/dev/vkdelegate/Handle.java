package dev.vkdelegate;

import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** Owns a native module and its text model, and lets one thread at a time use them. */
final class Handle {
  // Fair, so that a thread that takes token after token does not keep the others waiting.
  private final ReentrantLock lock = new ReentrantLock(true);
  private volatile boolean closed;
  private long module;

  // These two are only touched inside call and run.
  long text;
  Generation generation;

  Handle(long module) {
    this.module = module;
  }

  <T> T call(LongFunction<T> work) {
    refuseReentry();
    lock.lock();
    try {
      if (closed) {
        throw new IllegalStateException("the module is closed");
      }
      return work.apply(module);
    } finally {
      lock.unlock();
    }
  }

  void run(LongConsumer work) {
    call(pointer -> {
      work.accept(pointer);
      return null;
    });
  }

  /** For work after which a generation that is under way could not go on. */
  void change(LongConsumer work) {
    run(pointer -> {
      generation = null;
      work.accept(pointer);
    });
  }

  boolean isClosed() {
    return closed;
  }

  boolean shouldStop() {
    return closed || Thread.currentThread().isInterrupted();
  }

  void close() {
    refuseReentry();
    closed = true; // before the lock is taken, so that a run on another thread stops
    lock.lock();
    try {
      if (text != 0) {
        NativeText.destroy(text);
      }
      Native.destroy(module);
      text = module = 0;
    } finally {
      lock.unlock();
    }
  }

  private void refuseReentry() {
    if (lock.isHeldByCurrentThread()) {
      throw new IllegalStateException("a log handler may not use the module that is logging");
    }
  }
}
