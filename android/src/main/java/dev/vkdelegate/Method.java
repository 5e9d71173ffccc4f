package dev.vkdelegate;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** An entry point of a module. Its inputs and outputs are flat, however they nest in Python. */
public final class Method {
  private final Handle handle;
  private final int index;
  private final String name;
  private final List<Port> inputs;
  private final List<Port> outputs;

  Method(Handle handle, int index, byte[] name, List<Port> inputs, List<Port> outputs) {
    this.handle = handle;
    this.index = index;
    this.name = Utf8.decode(name);
    this.inputs = Collections.unmodifiableList(inputs);
    this.outputs = Collections.unmodifiableList(outputs);
  }

  public String getName() {
    return name;
  }

  public List<Port> getInputs() {
    return inputs;
  }

  /** The model's outputs, and then the new values of inputs that it mutates. */
  public List<Port> getOutputs() {
    return outputs;
  }

  /** Runs the method and waits for it. The outputs are new, so no later run overwrites them. */
  public List<Tensor> run(Tensor... given) {
    return runInto(Collections.nCopies(outputs.size(), null), given);
  }

  /**
   * Stores the outputs in tensors of yours, which must have the results' dtypes and shapes. Where
   * the list has null, as for an output whose shape varies, the one that comes back has a new
   * tensor.
   */
  public List<Tensor> runInto(List<Tensor> destinations, Tensor... given) {
    Tensor[] arguments = Require.given(given, "the array of inputs").clone();
    Tensor[] results = Require.given(destinations, "the list of outputs").toArray(new Tensor[0]);
    for (int at = 0; at < arguments.length; at++) {
      if (arguments[at] == null) {
        throw new NullPointerException("input " + at + " is null");
      }
    }
    for (int at = 0; at < results.length; at++) {
      if (results[at] != null && results[at].isReadOnly()) {
        throw new IllegalArgumentException("the buffer for output " + at + " is read-only");
      }
    }
    handle.change(module -> Native.run(module, index, arguments, results, handle::shouldStop));
    return Arrays.asList(results);
  }

  @Override
  public String toString() {
    return name + inputs + " -> " + outputs;
  }
}
