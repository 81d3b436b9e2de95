"""Registration, hooks, containers and saved weights."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn
from tests.nn.modes import BOTH


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(rv.ones(3))
        self.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.0))
        self.tied = nn.Linear(3, 3, bias=False)
        self.tied.weight = self.body[0].weight
        self.register_buffer("average", rv.zeros(3))
        self.register_buffer("scratch", rv.zeros(3), persistent=False)

    def forward(self, x):
        return self.tied(self.body(x)) * self.scale


def values(module):
    return {name: x.tolist() for name, x in module.state_dict().items()}


def test_members_are_listed_in_order_and_tied_ones_once():
    net = Net()
    assert [name for name, _ in net.named_parameters()] == [
        "scale", "body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias",
    ]  # fmt: skip
    assert [name for name, _ in net.named_modules()] == ["", "body", "body.0", "body.1", "body.2", "tied"]
    assert {"average", "tied.weight", "body.1.running_var"} <= net.state_dict().keys()
    assert "scratch" not in net.state_dict() and "scratch" in dict(net.named_buffers())
    assert net.get_submodule("body.0") is net.body[0] and net.get_parameter("tied.weight") is net.body[0].weight


def test_attributes_keep_their_kind():
    net = Net()
    with pytest.raises(TypeError, match="takes a Parameter"):
        net.scale = rv.ones(3)
    with pytest.raises(KeyError, match="taken"):
        net.register_buffer("scale", rv.ones(3))
    net.scale, net.average = None, rv.ones(3)
    del net.tied
    assert "scale" not in net.state_dict() and net.state_dict()["average"].tolist() == [1, 1, 1]
    assert not hasattr(net, "tied")


def test_forgetting_the_base_constructor_is_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()


def test_apply_train_freeze_and_convert():
    net, seen = Net(), []
    net.apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["Linear", "BatchNorm1d", "Dropout", "Sequential", "Linear", "Net"]
    assert not any(module.training for module in net.eval().modules())
    net.body.requires_grad_(False)
    net(rv.randn(4, 3)).sum().backward()
    assert [name for name, p in net.named_parameters() if p.grad is not None] == ["scale"]
    net.to("cpu").double()
    assert net.scale.grad.dtype is net.tied.weight.dtype is net.average.dtype is rv.float64
    assert net.body[1].num_batches_tracked.dtype is rv.int64
    assert net(rv.randn(4, 3).double()).dtype is rv.float64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_separate_and_keeps_its_ties(duplicate):
    net = Net()
    other = duplicate(net)
    assert values(other) == values(net) and other.tied.weight is other.body[0].weight
    assert isinstance(other.scale, nn.Parameter) and other.scale.requires_grad
    nn.init.zeros_(other.scale)
    assert net.scale.tolist() == [1, 1, 1]


def test_a_state_dict_that_does_not_fit_changes_nothing():
    net, state = Net(), Net().state_dict()
    before = values(net)
    state["body.1.bias"], state["extra"] = rv.zeros(4), state.pop("scale")
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*scale.*Unexpected.*extra.*body.1.bias.*\(4,\).*\(3,\)"):
        net.load_state_dict(state)
    assert values(net) == before
    del state["body.1.bias"], state["tied.weight"]
    assert net.load_state_dict(state, strict=False) == (["scale", "body.1.bias"], ["extra"])
    assert net.tied.weight.tolist() == state["body.0.weight"].tolist()


@pytest.mark.parametrize("dtype", [rv.float32, rv.bfloat16, rv.float16])
def test_weights_survive_a_file(dtype, tmp_path):
    net, other = Net().to(dtype), Net().to(dtype)
    nn.save_weights(net, tmp_path / "net.safetensors")
    other.load_state_dict(nn.load_weights(tmp_path / "net.safetensors"))
    assert values(other) == values(net)
    nn.save_weights({"turned": net.tied.weight.T}, tmp_path / "view.safetensors")
    assert nn.load_weights(tmp_path / "view.safetensors")["turned"].tolist() == net.tied.weight.T.tolist()


def test_a_bad_weights_file_is_named(tmp_path):
    path = tmp_path / "net.safetensors"
    with pytest.raises(FileNotFoundError, match=r"net\.safetensors"):
        nn.load_weights(path)
    nn.save_weights(Net(), path)
    whole = path.read_bytes()
    with pytest.raises(TypeError, match="'epoch' is a int"):
        nn.save_weights({"epoch": 3}, path)
    assert path.read_bytes() == whole
    path.write_bytes(whole[:-5])
    with pytest.raises(rv.InputError, match=r"net\.safetensors is not a whole safetensors file"):
        nn.load_weights(path)


@BOTH
def test_hooks_change_arguments_and_results_until_removed(run):
    layer = nn.ReLU()
    call, x = run(lambda x: layer(x)), rv.tensor([-1.0, 2.0])
    assert call(x).tolist() == [0, 2]
    before = layer.register_forward_pre_hook(lambda module, args: -args[0])
    with layer.register_forward_hook(lambda module, args, result: result + 1):
        with layer.register_forward_hook(
            lambda module, args, kwargs, result: result * 3, prepend=True, with_kwargs=True
        ):
            assert call(x).tolist() == [4, 1]
        assert call(x).tolist() == [2, 1]
    before.remove()
    assert call(x).tolist() == [0, 2]


def test_lists_and_dicts_register_what_they_hold():
    a, b, c = nn.Linear(1, 1), nn.ReLU(), nn.Tanh()
    layers = nn.ModuleList([a]).append(c).insert(1, b)
    assert list(layers) == [a, b, c] and layers[-1] is c and list(layers[1:] + layers[:1]) == [b, c, a]
    del layers[1]
    assert [name for name, _ in layers.named_children()] == ["0", "1"]
    named = nn.Sequential(OrderedDict(first=b, second=a, third=c))
    assert named.second is a and list(named[1:].state_dict()) == ["second.weight", "second.bias"]
    assert list(nn.Sequential(a, b, c)[1:].append(a)) == [b, c, a]
    assert list(nn.ModuleDict({"z": b, "y": a}).state_dict()) == ["y.weight", "y.bias"]
    assert list(nn.ParameterDict({"z": rv.ones(1), "y": rv.ones(2)}).state_dict()) == ["y", "z"]
    assert all(p.requires_grad for p in nn.ParameterList([rv.ones(1), nn.Parameter(rv.ones(2))]).parameters())
    with pytest.raises(TypeError, match="takes a Module"):
        nn.Sequential([a, b])


def test_a_compiled_submodule_keeps_its_place_in_the_tree():
    net = Net()
    before = list(net.state_dict())
    net.body = rv.compile(net.body)
    assert list(net.state_dict()) == before and not net.eval().body.training
    assert len(list(nn.Sequential(rv.compile(nn.Linear(1, 1))).parameters())) == 2


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.LeakyReLU(0.2)))) == (
        "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=True)\n"
        "  (1): Sequential(\n    (0): LeakyReLU(negative_slope=0.2, inplace=False)\n  )\n)"
    )


class Averaging(nn.Module):
    def __init__(self, rebind):
        super().__init__()
        self.rebind = rebind
        self.register_buffer("average", rv.zeros(()))

    def forward(self, x):
        if self.rebind:
            self.average = 0.5 * self.average + x.mean()
        else:
            self.average *= 0.5
            self.average += x.mean()
        return x


def test_compiled_code_refuses_to_rebind_a_buffer():
    layer = Averaging(rebind=True)
    call = rv.compile(layer)
    with pytest.raises(rv.TraceError, match=r"self\.average\.copy_"):
        call(rv.ones(2))
    layer.rebind = False
    for _ in range(3):
        call(rv.ones(2))
    assert layer.average.item() == 1.75


def test_initialisers_have_their_distributions():
    rv.manual_seed(0)
    weight = lambda: nn.Parameter(rv.zeros(64, 32, 3, 3))
    for filled, std in [
        (nn.init.kaiming_normal_(weight(), mode="fan_out", nonlinearity="relu"), (2 / 576) ** 0.5),
        (nn.init.kaiming_uniform_(weight(), a=1), (1 / 288) ** 0.5),
        (nn.init.xavier_uniform_(weight(), nn.init.calculate_gain("tanh")), 5 / 3 * (2 / 864) ** 0.5),
        (nn.init.xavier_normal_(weight()), (2 / 864) ** 0.5),
        (nn.init.trunc_normal_(weight()), 0.8796),
        (nn.init.trunc_normal_(weight(), std=0.02), 0.02),
    ]:
        assert filled.is_leaf and filled.std().item() == pytest.approx(std, rel=0.02)
    for shape in [(3, 5), (5, 3)]:
        singular = np.linalg.svd(nn.init.orthogonal_(rv.zeros(shape), gain=2).numpy(), compute_uv=False)
        np.testing.assert_allclose(singular, 2, rtol=1e-5)
    x = rv.randn(1, 4, 5, 5)
    assert rv.equal(nn.functional.conv2d(x, nn.init.dirac_(rv.ones(4, 2, 3, 3), 2), padding=1, groups=2), x)
    assert nn.init.eye_(rv.ones(2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_parameters_as_one_vector():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(rv.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5] and nn.utils.parameters_to_vector(layer.parameters()).equal(rv.arange(6.0))
    with pytest.raises(rv.ShapeError, match=r"\(6,\)"):
        nn.utils.vector_to_parameters(rv.zeros(7), layer.parameters())


def test_a_convolution_runs_with_other_weights():
    layer, x = nn.Conv1d(1, 1, 3, padding=1, padding_mode="reflect"), rv.randn(1, 1, 5)
    assert layer._conv_forward(x, layer.weight * 2, layer.bias * 2).allclose(layer(x) * 2)
