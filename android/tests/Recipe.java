import dev.vkdelegate.DType;
import dev.vkdelegate.LoadOptions;
import dev.vkdelegate.Module;
import dev.vkdelegate.Piece;
import dev.vkdelegate.Tensor;
import dev.vkdelegate.TextModel;
import dev.vkdelegate.TextOptions;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;

/** The examples of docs/android.md, with plain values in place of Android's classes. */
final class Recipe extends Checks {
  static Module loadAsset(int descriptor, long startOffset, long length) {
    LoadOptions options = new LoadOptions().cacheDir(new File("cache")).maxSubmissionMillis(8.0);
    return Module.load(descriptor, startOffset, length, options);
  }

  static String classify(Module module, ByteBuffer rgba, int width, int height, int rowStride) {
    Tensor frame =
        Tensor.wrap(rgba, DType.UINT8, new int[] {height, width, 4}, new int[] {rowStride, 4, 1});
    float[] scores = module.run(frame).get(0).toFloatArray();
    String[] labels = new String(module.attachment("labels"), StandardCharsets.UTF_8).split("\n");
    int best = 0;
    for (int at = 0; at < scores.length; at++) {
      best = scores[at] > scores[best] ? at : best;
    }
    return labels[best];
  }

  static void answer(TextModel text, String question, Consumer<String> show) {
    text.addMessage("user", question);
    for (Piece piece : text.reply(new TextOptions().maxNewTokens(8))) {
      show.accept(piece.getText());
    }
  }

  static void camera() throws Exception {
    ByteBuffer rgba = tensor("frame", DType.UINT8, 6, 10, 4).getBuffer().asReadOnlyBuffer();
    try (Module module = loadAsset(Integer.getInteger("descriptor"), 4, Long.getLong("length"))) {
      equal(classify(module, rgba, 8, 6, 40), string("label"));
      close(module.run(tensor("cropped", DType.UINT8, 6, 8, 4)).get(0).toFloatArray(),
          floats("scores"));
      ranOnDevice(module);
    }
  }

  static void chat() throws Exception {
    StringBuilder shown = new StringBuilder();
    try (Module module = Module.load(new File("chat.vkd"))) {
      answer(module.text(), string("prompt"), shown::append);
      equal(shown.toString(), string("answer"));
      ranOnDevice(module);
    }
  }
}
