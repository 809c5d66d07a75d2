"""`backend="auto"`, and what is said when there is no card to use."""

import sys

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.backends import choice
from gpu_regress.backends.cuda import cards, rates, self_check
from gpu_regress.backends.cuda.rates import Load, Rates
from gpu_regress.backends.devices import list_devices
from tests.cuda.notes import keep_notes_in

D0 = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}
# Made-up machines: two cores beside a fast card, and many cores beside one that is slow at float64.
SMALL_HOST = Rates(1e-9, 3e-11, 4e-11, 2e-13, 1e-8, 3e-5)
SLOW_CARD = Rates(1e-10, 2e-12, 8e-11, 4e-12, 1e-8, 3e-5)


def load(n_rows, columns, serial=0):
    return Load(8 * n_rows * columns, n_rows * columns, n_rows * columns**2, serial)


def test_the_card_is_favoured_only_where_the_transfer_pays():
    assert SMALL_HOST.favour_card(load(10**7, 6))
    assert not SMALL_HOST.favour_card(load(10**4, 6))
    assert not SMALL_HOST.favour_card(load(10**7, 6, serial=10**9))
    assert not SLOW_CARD.favour_card(load(10**8, 6))
    assert not SLOW_CARD.favour_card(load(10**7, 300))


@pytest.mark.parametrize(("machine", "chosen"), [(SMALL_HOST, "gpu:0"), (SLOW_CARD, "cpu")])
def test_auto_follows_the_rates(stand_in, monkeypatch, machine, chosen):
    monkeypatch.setattr(rates, "rates", lambda *_: machine._replace(call=0.0))
    x = np.random.default_rng(0).random((2000, 70, 2))
    assert gr.lstsq(x[..., :1], x[..., 1]).backend == chosen
    assert gr.ols("y ~ x", D0).backend == "cpu"


def test_auto_keeps_a_group_that_the_card_cannot_hold(stand_in, monkeypatch):
    monkeypatch.setattr(rates, "rates", lambda *_: SMALL_HOST._replace(call=0.0))
    stand_in.capacity = 2**22
    x, y = np.random.default_rng(0).random((2, 200_000))
    assert gr.rolling("y ~ x", {"x": x, "y": y}, window=50).backend == "cpu"
    fit = gr.ols("y ~ x", {"x": x, "y": y})
    assert fit.backend == "gpu:0"
    assert len(fit.predict()) == len(x)


def busy(machine):
    machine.failure = RuntimeError("cudaErrorDevicesUnavailable: the device is busy")


def full(machine):
    machine.capacity, machine.claimed_capacity = 100, 2**33


def faulty(machine):
    def spoil(name, arrays):
        for array in arrays:
            array *= 1 + (array.dtype == float)

    machine.tamper = spoil


@pytest.mark.parametrize("rates_are_known", [True, False])
@pytest.mark.parametrize(("fault", "said"), [(busy, "busy"), (full, "memory"), (faulty, "trusted")])
def test_auto_falls_back_to_the_cpu_with_one_warning(
    stand_in, monkeypatch, tmp_path, fault, said, rates_are_known
):
    keep_notes_in(tmp_path, monkeypatch)
    if rates_are_known:
        monkeypatch.setattr(rates, "rates", lambda *_: SMALL_HOST._replace(call=0.0))
    x = np.random.default_rng(0).random((2000, 70, 2))
    expected = gr.lstsq(x[..., :1], x[..., 1], backend="cpu")
    fault(stand_in)
    with pytest.warns(UserWarning, match=f"CPU is doing this job.*{said}") as warned:
        fits = [gr.lstsq(x[..., :1], x[..., 1]) for _ in range(2)]
        fits[0].predict()
    assert len(warned) == 1
    for fit in fits:
        assert fit.backend == "cpu"
        np.testing.assert_array_equal(fit.estimate, expected.estimate)
    with pytest.raises(gr.RegressError, match=said):
        gr.lstsq(x[..., :1], x[..., 1], backend="gpu")


def test_predictions_and_spilled_groups_fall_back_too(stand_in, monkeypatch, tmp_path):
    monkeypatch.setattr(rates, "rates", lambda *_: SMALL_HOST._replace(call=0.0))
    data = pd.DataFrame(np.random.default_rng(0).random((300_000, 2)), columns=["x", "y"])
    data.to_parquet(tmp_path / "long.parquet")
    fit = gr.ols("y ~ x", data.head(50))
    busy(stand_in)
    with pytest.warns(UserWarning, match="CPU is doing this job"):
        assert fit.predict(data).fitted.notna().all()
    choice.failures.clear()
    with pytest.warns(UserWarning, match="CPU is doing this job"):
        assert gr.ols("y ~ x", tmp_path / "long.parquet", memory="2MB").n_obs == len(data)


@pytest.mark.parametrize("damage", [b"", b"\0\0\0", b"7", b"[1, 2]"])
def test_a_damaged_note_is_made_again(stand_in, monkeypatch, tmp_path, damage):
    keep_notes_in(tmp_path, monkeypatch)
    rates.rates(0, 2)
    for note in tmp_path.iterdir():
        note.write_bytes(damage)
    rates.rates.cache_clear()
    self_check.passed.clear()
    assert min(rates.rates(0, 2)) > 0


def test_rates_are_measured_once_for_a_machine(card, monkeypatch, tmp_path):
    keep_notes_in(tmp_path, monkeypatch)
    rates.rates.cache_clear()
    measured = rates.rates(0, 2)
    assert min(measured) > 0
    rates.rates.cache_clear()
    monkeypatch.setattr(rates, "_measure", None)
    assert rates.rates(0, 2) == measured


def test_devices_lists_each_card(stand_in):
    assert [(d.backend, d.usable) for d in list_devices()] == [
        ("cpu", True),
        ("gpu:0", True),
        ("gpu:1", True),
    ]


def failing(status):
    def call():
        error = RuntimeError(f"status {status}")
        error.status = status
        raise error

    return call


@pytest.mark.parametrize(
    ("fault", "driver", "said"),
    [
        ("cupy", True, r"CuPy is not installed.*pip install .*cuda13"),
        (35, False, "No NVIDIA driver"),
        (35, True, "driver is too old"),
        (100, True, "sees no card"),
        ("nvrtc", True, "NVRTC"),
    ],
)
def test_an_unusable_card_is_explained(stand_in, monkeypatch, fault, driver, said):
    cuda = sys.modules["cupy"].cuda
    monkeypatch.setattr(cards, "has_driver", lambda: driver)
    if fault == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif fault == "nvrtc":
        monkeypatch.setattr(cuda.nvrtc, "getVersion", failing(0))
    else:
        monkeypatch.setattr(cuda.runtime, "getDeviceCount", failing(fault))
    with pytest.raises(gr.RegressError, match=said) as error:
        gr.ols("y ~ x", D0, backend="gpu")
    assert not list_devices()[-1].usable
    assert list_devices()[-1].description in str(error.value)
    x = np.random.default_rng(0).random((2000, 70, 2))
    assert gr.lstsq(x[..., :1], x[..., 1]).backend == "cpu"
