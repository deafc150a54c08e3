"""PyTorch's values as keys, and as arguments of `@cached`."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

from kilncache import Cache, cached


def specialisations():
    return [
        *(torch.float32, torch.bfloat16, "torch.float32", torch.strided, torch.sparse_coo, torch.channels_last),
        *map(torch.device, ["cpu", "cpu:0", "cuda", "cuda:0", "cuda:1"]),
        *(torch.Size([2, 3]), torch.Size([3, 2]), (2, 3), torch.Tensor, torch.nn.Linear),
    ]


def test_dtypes_devices_and_sizes_are_distinct_in_a_store(tmp_path):
    writer, reader = (Cache(compat="1", store=tmp_path) for _ in range(2))
    values = [b"%d" % n for n, _ in enumerate(specialisations())]
    assert list(map(writer.put, specialisations(), values)) == values
    assert list(map(reader.get, specialisations())) == values


@cached
def total(inputs):
    return (inputs["x"][0].to_dense().sum().item(),)


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(4)


def add_in_inference_mode(tensor):
    with torch.inference_mode():
        tensor.add_(1)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: torch.ones(4), lambda x: x.add_(1)),
        (lambda: torch.ones(4), lambda x: x[1:].zero_()),
        (lambda: torch.ones(4), lambda x: x.numpy().fill(2)),
        (lambda: torch.ones(4, dtype=torch.bfloat16), lambda x: x.data.add_(1)),
        (lambda: torch.ones(()), lambda x: setattr(x, "data", torch.zeros(()))),
        (lambda: torch.nn.Parameter(torch.ones(2, 3).t()), lambda x: x.data[2, 1].zero_()),
        (lambda: torch.ones(1).expand(4, 4), lambda x: x.data[0, 0].zero_()),
        (lambda: torch.ones(4).to_sparse(), lambda x: x._values().data.zero_()),
        (inference_tensor, add_in_inference_mode),
    ],
)
def test_a_tensor_hits_until_it_is_changed_in_place(make, change):
    tensor = make()
    before = total({"x": [tensor]})
    assert total({"x": [tensor]}) is before
    change(tensor)
    assert total({"x": [tensor]}) == (tensor.to_dense().sum().item(),) != before


def test_a_captured_tensor_that_is_changed_in_place_is_a_miss():
    weights = torch.ones(2)
    scaled = cached(lambda n: tuple((weights * n).tolist()))
    assert scaled(2) is scaled(2)
    weights.add_(1)
    assert scaled(2) == (4, 4)


@pytest.mark.parametrize("change", [lambda x: x.add_(1), lambda x: x.numpy().fill(2), lambda x: x.requires_grad_()])
def test_a_result_that_a_caller_has_changed_in_place_is_a_miss(change):
    ones = cached(lambda: {"x": torch.ones(2)})
    assert ones()["x"] is ones()["x"]
    change(ones()["x"])
    assert repr(ones()) == "{'x': tensor([1., 1.])}" and ones.cache.stats().builds == 2


def test_grad_mode_and_a_gradient_are_in_the_key():
    weights = torch.ones(1, requires_grad=True)
    doubled, gradient = cached(lambda x: x * 2), cached(lambda x: x.grad is not None)
    with torch.no_grad():
        assert not doubled(weights).requires_grad and not gradient(weights)
    doubled(weights).backward()
    with torch.no_grad():
        assert gradient(weights)


def test_tensors_that_hold_the_same_are_different_keys():
    same = cached(lambda x: x)
    tensors = [torch.ones(2), torch.ones(2), torch.ones(0), torch.ones(2, device="meta")]
    with FakeTensorMode():
        tensors.append(torch.ones(2))
    assert all(same(tensor) is tensor for tensor in tensors * 2) and same.cache.stats().hits == len(tensors)


def test_a_tensor_whose_data_cannot_be_read_is_refused():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    for tensor in TwoTensor(torch.ones(2), torch.ones(2)), freed:
        with pytest.raises(TypeError, match=rf"tensor of type {type(tensor).__name__} .* shape and dtype"):
            Cache().get(tensor)
    with pytest.raises(TypeError, match="shape and dtype"):
        torch.vmap(cached(lambda x: -x))(torch.ones(2, 2))


def test_a_store_refuses_a_tensor(tmp_path):
    with pytest.raises(TypeError, match="'x', of type Tensor, has no stable key"):
        Cache(compat="1", store=tmp_path).get({"x": torch.ones(1)})
