import copy
import pickle
import weakref

import numpy as np
import pytest
import torch

from kilncache import Cache, Fingerprint, TensorState
from kilncache.torch import ParameterFingerprint, _state, state_of


def test_it_matches_the_same_tensors_in_order_until_one_is_written():
    a, b = torch.ones(2), torch.ones(())
    taken = ParameterFingerprint(iter([a, b]))
    assert taken
    assert taken.matches(iter([a, b]))
    assert not taken.matches([b, a])
    assert not taken.matches([a])
    b.add_(1)
    assert not taken.matches([a, b])


def test_one_of_no_tensors_is_false_and_matches_none():
    assert not ParameterFingerprint()
    assert ParameterFingerprint().matches([])


def test_a_new_tensor_at_the_same_address_does_not_match():
    memory = bytearray(8)
    taken = ParameterFingerprint([torch.frombuffer(memory, dtype=torch.float32)])
    assert not taken.matches([torch.frombuffer(memory, dtype=torch.float32)])


def test_no_other_view_matches():
    z = torch.ones(2, 2, dtype=torch.complex64)
    views = [z, z.t(), z[:1], z[1:], z.conj(), z.view(torch.float64), z.view(torch.int64), z.imag, z.conj().imag]
    for a in views:
        assert [ParameterFingerprint([a]).matches([b]) for b in views] == [a is b for b in views]


def test_a_fused_step_changes_only_the_tensors_that_it_trains():
    trained, frozen = torch.ones(2, requires_grad=True), torch.ones(2)
    trained.sum().backward()
    taken = [ParameterFingerprint([each], compare_content=False) for each in (trained, frozen)]
    torch.optim.Adam([trained, frozen], fused=True).step()
    assert not taken[0].matches([trained])
    assert taken[1].matches([frozen])


def test_a_tensor_whose_changes_cannot_be_seen_matches_nothing():
    with torch.inference_mode():
        inference = torch.ones(2)
    for tensor in (inference, torch.eye(2).to_sparse(), torch.ones(2, device="meta")):
        assert not ParameterFingerprint([tensor]).matches([tensor])


def test_it_keeps_no_tensor_alive_and_its_copies_match_none():
    tensor = torch.ones(2)
    taken, storage = ParameterFingerprint([tensor]), weakref.ref(tensor.untyped_storage())
    assert not copy.deepcopy(taken).matches([tensor])
    assert not pickle.loads(pickle.dumps(taken)).matches([tensor])
    del tensor
    assert storage() is None


def test_a_state_is_a_key_that_never_reaches_a_store(tmp_path):
    cache, tensor = Cache("states", compat="1", store=tmp_path), torch.ones(2)
    cache.put(state_of(tensor), b"value")
    assert cache.get(state_of(tensor)) == b"value"
    assert Cache("states", compat="1", store=tmp_path).get(state_of(tensor)) is None
    tensor.add_(1)
    assert cache.get(state_of(tensor)) is None


def test_bad_states_are_refused():
    with pytest.raises(ValueError, match="strides"):
        TensorState(0, (1, 0), (2, 32), (2, 2), (1,), version=0, storage=1)
    with pytest.raises(TypeError):
        Fingerprint([None])


@pytest.mark.parametrize("compare_content", [True, False])
def test_only_the_content_shows_a_write_that_the_version_does_not_count(compare_content):
    tensor = torch.ones(600, 600)
    taken = ParameterFingerprint([tensor], compare_content=compare_content)
    tensor.numpy()[-1, -1] = 2
    assert taken.matches([tensor]) != compare_content


def test_a_write_between_the_elements_of_a_view_is_no_change():
    tensor = torch.ones(4, 4)
    taken = ParameterFingerprint([tensor[:, ::2]])
    tensor.data[:, 1] = 2
    assert taken.matches([tensor[:, ::2]])
    tensor.data[3, 2] = 2
    assert not taken.matches([tensor[:, ::2]])


@pytest.mark.parametrize("size", [0, 16])
def test_a_tensor_whose_storage_has_shrunk_is_not_read(size):
    tensor = torch.ones(1 << 22)
    watch = _state.Watch([tensor], compare_content=True)
    tensor.untyped_storage().resize_(size)
    assert not watch.holds()
    assert state_of(tensor).version is None


def test_a_state_on_another_device_needs_the_hosts_checksum():
    state = TensorState(64, (2, 0), (2, 32), (2,), (1,), version=0, storage=1)
    assert state.with_content().version is None
    assert state.with_content(7).version == state.with_content(7).version != state.with_content(8).version


def test_a_state_of_ones_own_reads_its_address_only_when_asked():
    assert Fingerprint([TensorState(64, (1, 0), (2, 32), (2,), (1,), version=0, storage=1)])
    array = np.ones(2, np.float32)
    state = TensorState(array.ctypes.data, (1, 0), (2, 32), (2,), (1,), version=0, storage=1)
    taken = Fingerprint([state.with_content()])
    assert taken.matches([state.with_content()])
    array[1] = 2
    assert not taken.matches([state.with_content()])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64, torch.complex64], ids=str)
def test_the_checksum_for_devices_tells_values_and_their_places_apart(dtype, monkeypatch):
    monkeypatch.setattr(_state, "_WORDS_AT_ONCE", 4)
    eye = torch.eye(9).to(dtype)
    different = [*eye, *(eye * 2), *(eye[1:] + eye[:1]), eye[0] * 0, eye, eye[0, 0], eye[:1, 1]]
    assert len(set(map(_state.device_checksum, different))) == len(different)
    assert _state.device_checksum(eye[:, 3]) == _state.device_checksum(eye[3])
