"""Recurrent layers, and the other operators that are random only in training."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.export._patches import register_lstm_while_loop_decomposition

import vkdelegate as vkd
from tests.harness import OWN_TARGET, Net, assert_close, check, export, load, r

pytestmark = pytest.mark.filterwarnings("ignore:.*(_flat_weights|_check_is_size|oneDNN)")

ONE = OWN_TARGET[-1:]
TIME = Dim("time", min=1, max=64)
LAYERS = {
    "lstm": lambda: nn.LSTM(3, 5),
    "projected lstm": lambda: nn.LSTM(3, 5, proj_size=2, bias=False, bidirectional=True),
    "gru": lambda: nn.GRU(3, 5, 2, dropout=0.5),
    "tanh": lambda: nn.RNN(3, 5, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(3, 5, 2, nonlinearity="relu", bidirectional=True),
}


def run_all(program, model, calls):
    assert program.host_ops == []
    with load(program) as module, torch.no_grad():
        for inputs in calls:
            assert_close(module(*inputs), model(*inputs))
        assert module.statistics().dispatches > 0


@pytest.mark.parametrize("name", LAYERS)
def test_a_short_sequence(name):
    check(LAYERS[name](), (r(3, 2, 3),), on=ONE)


@pytest.mark.parametrize("name", LAYERS)
def test_a_dynamic_length_and_batch(name):
    model, shapes = LAYERS[name]().eval(), ({0: TIME, 1: Dim("other", min=1, max=9)},)
    program = vkd.export(model, (r(6, 4, 3),), dynamic_shapes=shapes, targets="portable")
    run_all(program, model, [(r(*sizes, 3),) for sizes in ((6, 4), (1, 1), (64, 2), (2, 9))])


def test_a_long_sequence_is_a_loop_whose_file_does_not_grow():
    model = nn.LSTM(3, 5, proj_size=4)
    files = [bytes(check(model, (r(n, 3), (r(1, 4), r(1, 5))), on=ONE)) for n in (250, 1000)]
    assert len(files[1]) < 1.5 * len(files[0])


def test_a_stream_keeps_its_state_on_the_device():
    def streamed(self, x):
        y, h = self.gru(x, self.h)
        self.h.copy_(h)
        return y

    model = Net(streamed, gru=nn.GRU(3, 5), h=r(1, 1, 5)).eval()
    program = vkd.export(model, (r(4, 1, 3),), dynamic_shapes=(({0: TIME},),), targets="portable")
    run_all(program, model, [(r(n, 1, 3),) for n in (4, 1, 7)])


@pytest.mark.parametrize("skipped", [[], ["aten.lstm.input"]])
@pytest.mark.filterwarnings("ignore:.*stay on the host")
def test_a_length_from_pytorchs_own_dynamic_capture_stays_dynamic(skipped):
    model = nn.LSTM(3, 5).eval()
    with register_lstm_while_loop_decomposition():
        captured = torch.export.export(model, (r(5, 1, 3),), dynamic_shapes=({0: TIME},))
    partitioner = vkd.VulkanPartitioner(targets="portable", skip_ops=skipped)
    program = vkd.to_edge(captured).to_backend(partitioner).to_program()
    assert program.host_ops == skipped
    with load(program) as module, torch.no_grad():
        for x in (r(5, 1, 3), r(1, 1, 3), r(9, 1, 3)):
            assert_close(module(x), model(x))


@pytest.mark.parametrize("inplace", [False, True])
def test_rrelu_in_eval_mode(inplace):
    check(nn.RReLU(0.1, 0.4, inplace), (r(9),), on=ONE)


@pytest.mark.parametrize("model", [nn.RReLU(), nn.GRU(3, 5, 2, dropout=0.5)])
def test_they_are_refused_in_training_mode(model):
    with pytest.raises(vkd.ExportError, match="training mode"):
        vkd.export(model, (r(2, 3),), targets="portable")


def test_a_layer_in_float64_stays_whole_on_the_host_and_not_for_being_random():
    program = export(nn.GRU(3, 5).double(), (r(20, 1, 3).double(),))
    assert program.host_ops == ["aten.gru.input"]
    assert "random" not in program.summary()


def test_a_loop_of_a_known_count_is_one_recording_and_one_submission():
    shapes = ({0: torch.export.Dim("time", min=1, max=3000)},)
    model = nn.GRU(4, 8).eval()
    module = load(vkd.export(model, (r(20, 1, 4),), dynamic_shapes=shapes, targets="portable"))
    for steps, most_recordings in ((64, 6), (64, 0), (3000, 9), (3000, 0)):
        before, x = module.statistics(), r(steps, 1, 4)
        assert_close(module(x), model(x))
        after = module.statistics()
        assert after.submissions - before.submissions == 1
        assert after.recordings - before.recordings <= most_recordings
