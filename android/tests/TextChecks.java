import dev.vkdelegate.Generation;
import dev.vkdelegate.Module;
import dev.vkdelegate.Piece;
import dev.vkdelegate.RgbImage;
import dev.vkdelegate.TextModel;
import dev.vkdelegate.TextModel.Ability;
import dev.vkdelegate.TextOptions;
import dev.vkdelegate.VkdException.Status;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.concurrent.CancellationException;
import java.util.logging.Logger;

final class TextChecks extends Checks {
  private static TextOptions upTo(int count) {
    return new TextOptions().maxNewTokens(count);
  }

  private static List<Piece> all(Generation generation) {
    List<Piece> pieces = new ArrayList<>();
    generation.forEach(pieces::add);
    return pieces;
  }

  static void completing() throws Exception {
    String prompt = string("prompt");
    String wanted = string("completion");
    try (Module module = load("chat.vkd")) {
      TextModel text = module.text();
      check(text == module.text(), "a module has one text model");
      equal(text.getAbilities(), EnumSet.of(Ability.COMPLETE, Ability.CHAT, Ability.SEE));
      equal(text.getMaxTokens(), 96);
      equal(Arrays.toString(text.tokenize(prompt)), string("tokens"));
      equal(text.detokenize(text.tokenize(prompt)), prompt);
      equal(text.detokenize(text.tokenize("")), "");
      equal(text.tokenize("</s>", false, true), new int[] {2});

      List<Piece> pieces = all(text.complete(prompt, upTo(12)));
      equal(pieces.get(0).getReadTokens(), text.tokenize(prompt).length);
      equal(pieces.get(11).getFinish(), Piece.Finish.MAX_TOKENS);
      equal(text.detokenize(pieces.stream().mapToInt(Piece::getToken).toArray()), wanted);
      equal(text.complete(prompt, upTo(12).repetitionPenalty(5)).readText(), string("penalized"));
      String stop = wanted.substring(4, 6);
      equal(text.complete(prompt, upTo(12).stop("\ud83d\ude00", stop)).readText(),
          wanted.substring(0, wanted.indexOf(stop)));
      equal(all(text.complete("</s>", upTo(1).parseSpecial(true))).get(0).getReadTokens(), 1);

      TextOptions hot = upTo(12).temperature(3);
      String drawn = text.complete(prompt, hot.seed(1)).readText();
      equal(text.complete(prompt, hot).readText(), drawn);
      check(!text.complete(prompt, hot.seed(2)).readText().equals(drawn), drawn);
      equal(text.complete(prompt, upTo(12).temperature(3).topK(1)).readText(), wanted);
      equal(text.complete(prompt, upTo(12).temperature(3).topP(1e-6)).readText(), wanted);
      equal(text.complete(prompt, upTo(12).temperature(3).minP(1)).readText(), wanted);
      ranOnDevice(module);
    }
  }

  static void chatting() throws Exception {
    String prompt = string("prompt");
    byte[] rgb = bytes("picture");
    int[] argb = new int[rgb.length / 3];
    for (int at = 0; at < rgb.length; at++) {
      argb[at / 3] = 255 << 24 | argb[at / 3] << 8 | rgb[at] & 255;
    }
    try (Module module = load("chat.vkd")) {
      TextModel text = module.text();
      text.addMessage("user", prompt, RgbImage.fromRgb(rgb, 11, 9));
      String saved = text.save();
      equal(text.reply(upTo(8)).readText(), string("seen"));
      equal(text.getMessages().toString(),
          "[user: " + prompt + ", assistant: " + string("seen") + "]");
      text.cut(0);
      text.addMessage("user", prompt, RgbImage.fromArgb(argb, 11, 9));
      equal(text.save(), saved);
      text.cut(0);
      text.addMessage("user", "", RgbImage.fromArgb(new int[] {0x123456}, 1, 1));
      String clear = text.save();
      text.cut(0);
      text.addMessage("user", "", RgbImage.fromRgb(new byte[] {-1, -1, -1}, 1, 1));
      equal(text.save(), clear);
      text.restore(saved);
      equal(text.reply(upTo(8)).readText(), string("seen"));

      text.cut(0);
      text.addMessage("user", prompt);
      text.setVariables("{\"mood\": \"\ud83d\ude00\"}");
      check(text.save().contains("\ud83d\ude00"), text.save());
      equal(text.detokenize(text.chatTokens()), prompt);
      ranOnDevice(module);
    }
  }

  static void badInput() throws Exception {
    try (TextModel text = load("chat.vkd").text()) {
      fails(Status.INVALID_INPUT, "room for 96", () -> text.complete(new String(new char[97])));
      fails(Status.INVALID_INPUT, "temperature is -1",
          () -> text.complete("a", upTo(1).temperature(-1)));
      fails(Status.UNSUPPORTED, "takes no sound", () -> text.transcribe(new float[9], 16000));
      fails(Status.INVALID_INPUT, "cannot keep 1", () -> text.cut(1));
      fails(Status.INVALID_INPUT, "", () -> text.restore("{"));
      refused("half a surrogate pair at index 1", () -> text.complete("a\ud83d"));
      refused("a stop string has a null character", () -> upTo(1).stop("\0"));
      refused("maxNewTokens is -1", () -> upTo(-1));
      refused("expected 3 for each of 2 by 2", () -> RgbImage.fromRgb(new byte[11], 2, 2));
      refused("among 2 channels", () -> text.transcribe(new float[9], 16000, 2, upTo(1)));
      fails(NullPointerException.class, "the prompt is null", () -> text.complete(null));
      RgbImage wide = RgbImage.fromArgb(new int[40_000], 40_000, 1);
      fails(Status.INVALID_INPUT, "40000", () -> text.addMessage("user", "a", wide));
      equal(text.getMessages().size(), 0);
      equal(text.complete(string("prompt"), upTo(12)).readText(), string("completion"));
    }
  }

  static void ending() throws Exception {
    String prompt = string("prompt");
    String wanted = string("completion");
    Module module = load("chat.vkd");
    TextModel text = module.text();
    Generation moving = text.complete(prompt, upTo(12));
    equal(moving.iterator().next().getText() + elsewhere(moving::readText).get(), wanted);
    fails(NoSuchElementException.class, "has ended", moving.iterator()::next);

    Generation cancelled = text.complete(prompt);
    Iterator<Piece> pieces = cancelled.iterator();
    pieces.next();
    elsewhere(() -> {
      cancelled.cancel();
      return null;
    }).get();
    equal(pieces.hasNext(), false);

    Generation interrupted = text.complete(prompt, upTo(12));
    Thread.currentThread().interrupt();
    fails(CancellationException.class, "interrupted", interrupted::readText);
    check(Thread.interrupted(), "the thread stays interrupted");
    equal(interrupted.readText(), wanted);

    Runnable[] changes = {() -> text.complete("b"), () -> text.cut(0), module::reset};
    for (Runnable change : changes) {
      Generation first = text.complete(prompt);
      change.run();
      fails(IllegalStateException.class, "this generation has ended", first::readText);
    }
    ranOnDevice(module);
    Generation last = text.complete(prompt);
    text.close();
    fails(CancellationException.class, "the module is closed", last::readText);
    fails(IllegalStateException.class, "the module is closed", text::save);
    fails(IllegalStateException.class, "the module is closed", module::reset);
  }

  static void transcribing() throws Exception {
    float[] mono = floats("sound");
    float[] stereo = new float[2 * mono.length];
    for (int at = 0; at < stereo.length; at++) {
      stereo[at] = mono[at / 2];
    }
    try (Module module = load("hear.vkd")) {
      TextModel text = module.text();
      equal(text.getAbilities(), EnumSet.of(Ability.TRANSCRIBE));
      equal(text.transcribe(mono, 16000).readText(), string("heard"));
      TextOptions options = new TextOptions().language("fr").translate(true);
      equal(text.transcribe(stereo, 16000, 2, options).readText(), string("translated"));
      Piece segment = all(text.transcribe(mono, 16000, 1, options.timestamps(true))).get(0);
      equal(segment.getLanguage(), "fr");
      check(
          0 <= segment.getStart() && segment.getStart() < segment.getEnd() && segment.getEnd() <= 2,
          segment);
      fails(Status.INVALID_INPUT, "is empty", () -> text.transcribe(new float[0], 16000));
      ranOnDevice(module);
    }
  }

  static void embedding() throws Exception {
    List<String> logged = new ArrayList<>();
    Logger logger = Logger.getLogger("dev.vkdelegate");
    Module module = load("embed.vkd");
    TextModel text = module.text();
    close(text.embed(string("prompt")), floats("embedding"));
    logger.setFilter(record -> {
      logged.add(record.getLevel() + ": " + record.getMessage());
      logged.add(fails(IllegalStateException.class, "log handler", module::close).getMessage());
      throw new ArithmeticException("this must not fail the call");
    });
    equal(text.embed(new String(new char[text.getMaxTokens() + 3])).length,
        floats("embedding").length);
    equal(logged.size(), 2);
    equal(logged.get(0), "WARNING: the text is too long, so its last 3 tokens are left out");
    ranOnDevice(module);
    module.close();
  }
}
