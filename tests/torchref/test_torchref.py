"""TorchRef's own modules on our mixin. Its packages ship no tests, so these hold it to what its source documents."""

import copy

import pytest
import torch
from torchref import config
from torchref.model import ModelFT
from torchref.utils import no_caching

from kilncache.torch import CachedForwardMixin

HKL = torch.cartesian_prod(torch.arange(1, 4), torch.arange(3), torch.arange(3))


@pytest.fixture
def model(tmp_path):
    """Two cysteines, whose sulphur scatters anomalously, and which have a hydrogen each."""
    lines = ["CRYST1   12.000   13.000   14.000  90.00  90.00  90.00 P 1           1"]
    atoms = [(residue, name) for residue in (1, 2) for name in ("N", "CA", "C", "O", "CB", "SG", "HA")]
    for n, (residue, name) in enumerate(atoms, 1):
        place = f"{n * 0.7:8.3f}{n % 3 * 1.1:8.3f}{n % 4 * 0.9:8.3f}"
        lines.append(f"ATOM  {n:5}  {name:3} CYS A{residue:4}    {place}  1.00{10 + 2 * n:6.2f}           {name[0]}")
    (tmp_path / "model.pdb").write_text("\n".join([*lines, "END", ""]))
    model = ModelFT(max_res=2.0, wavelength=1.0, anomalous_threshold=0.1)
    model.load_pdb(str(tmp_path / "model.pdb"))
    model(HKL)  # Registers the buffers that it makes on first use.
    return model


def uncached(module, *args):
    with no_caching():
        return module(*args)


def test_its_modules_run_on_our_mixin_and_hit(model):
    for module, args in [(model, [HKL]), (model.xyz, []), (model.adp, []), (model.occupancy, [])]:
        assert isinstance(module, CachedForwardMixin)
        assert module(*args) is module(*args)


CHANGES = {
    "wavelength": lambda model, _: setattr(model, "wavelength", 2.0),
    "anomalous_threshold": lambda model, _: setattr(model, "anomalous_threshold", 50.0),
    "hydrogens_in_xray": lambda model, _: setattr(model.ctx, "hydrogens_in_xray", False),
    "max_res": lambda model, _: setattr(model, "max_res", 1.0),
    "gridsize": lambda model, _: setattr(model, "explicit_gridsize", (30, 30, 30)),
    "spacegroup": lambda model, _: setattr(model, "spacegroup", "P 21 21 21"),
    "oversampling": lambda _, patch: patch.setattr(config, "NYQUIST_OVERSAMPLING", 2 * config.NYQUIST_OVERSAMPLING),
    "an_atom": lambda model, _: model.xyz.__setitem__(0, torch.ones(3)),
    "shaken": lambda model, _: model.shake_coords(0.2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_gives_new_structure_factors(model, change, monkeypatch):
    before = model(HKL)
    CHANGES[change](model, monkeypatch)
    after = model(HKL)
    assert not torch.equal(after, before)
    torch.testing.assert_close(after, uncached(model, HKL))


def test_a_disorder_field_follows_coordinates_that_it_does_not_own(model):
    model.set_adp_mode("field", n_nodes=3)
    field = model.adp
    assert field() is field()
    for _ in range(10):
        before = field()
        model.xyz().sum().backward()  # Frees the coordinates' output, whose address the next one may get.
        with torch.no_grad():
            model.xyz.refinable_params.mul_(1.1)
        after = field()
        assert after is not before
        torch.testing.assert_close(after, field.forward())


@pytest.mark.parametrize("adp_mode", ["isotropic", "anisotropic", "field"])
def test_refinement_takes_the_same_steps_with_and_without_the_cache(model, adp_mode):
    model.set_adp_mode(adp_mode, n_nodes=3)

    def refine(model):
        optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=1e-3)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(model(HKL).abs().mean() + model(HKL).real.mean() + model.xyz().square().mean())
            losses[-1].backward()
            optimizer.step()
        assert losses[0] != losses[-1]
        return losses, [each.grad for each in model.parameters()]

    other = model.copy()
    with no_caching():
        expected = refine(other)
    torch.testing.assert_close(refine(model), expected, rtol=1e-4, atol=1e-4)


def test_its_setting_switches_the_cache_off_and_drops_the_output(model, monkeypatch):
    before = model(HKL)
    assert model._fwd_cached_output is before
    monkeypatch.setattr(config.caching, "value", False)
    assert model(HKL) is not model(HKL)
    assert model._fwd_cached_output is None
    monkeypatch.undo()
    assert model(HKL) is not before
    assert model(HKL) is model(HKL)


@pytest.mark.parametrize("enabled", [True, False])
def test_no_caching_shows_in_its_setting_and_leaves_it_as_it_was(enabled, monkeypatch):
    monkeypatch.setattr(config.caching, "value", enabled)
    with pytest.raises(KeyError), no_caching():
        with no_caching():
            pass
        assert not config.get_caching_enabled()
        raise KeyError
    assert config.get_caching_enabled() is enabled


@pytest.mark.parametrize(
    "reset",
    [ModelFT.reset_cache, lambda model: model.get_structure_factor(HKL, recalc=True), lambda model: model.to("cpu")],
    ids=["reset_cache", "recalc", "to"],
)
def test_each_of_its_ways_to_reset_reaches_our_cache(model, reset):
    before = model.get_structure_factor(HKL)
    assert model.get_structure_factor(HKL) is before
    reset(model)
    assert model.get_structure_factor(HKL) is not before


def test_a_copy_starts_with_no_output(model):
    xyz = model.xyz()
    clone = copy.deepcopy(model.xyz)
    assert clone._fwd_cached_output is None
    assert torch.equal(clone(), xyz)


def test_its_use_of_a_fingerprint_sees_a_write_in_place(model):
    hkl = HKL.clone()
    extractor = model.spacegroup.reciprocal_extractor(hkl, (8, 8, 8))
    assert model.spacegroup.reciprocal_extractor(hkl, (8, 8, 8)) is extractor
    hkl += 1
    assert model.spacegroup.reciprocal_extractor(hkl, (8, 8, 8)) is not extractor
