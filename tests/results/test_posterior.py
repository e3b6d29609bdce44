import os
import pickle
import sys

import numpy as np
import pytest

import fastmc as mc
from fastmc._common.variables import Variable
from tests.support.checks import sample_quietly
from tests.support.targets import standard_normal

AWKWARD = ["<b>x</b>", r"cost $\oops$", "km/h", "chain"]
TOWNS = Variable("effect", (2, 3), ("town", "year"), {"town": ["Oslo", "Bergen"], "year": [2001, 2002, 2003]})


@pytest.fixture(scope="module")
def posterior():
    return mc.sample(standard_normal(10, names=[*AWKWARD, TOWNS]), rng=0)


def test_variables_come_back_in_their_shapes(posterior):
    assert posterior["km/h"].shape == (4, 1000)
    assert posterior.names[-2] == "effect[Bergen, 2002]"
    np.testing.assert_array_equal(posterior["effect"][:, :, 1, 1], posterior["effect[Bergen, 2002]"])
    assert standard_normal(5, names={"a": (), "b": (2, 2)}).names == ["a", "b[0, 0]", "b[0, 1]", "b[1, 0]", "b[1, 1]"]
    with pytest.raises(KeyError, match="Did you mean 'effect'"):
        posterior["efect"]


def test_the_summary(posterior):
    summary = posterior.summary()
    np.testing.assert_allclose(summary["mean"], posterior.draws.mean(axis=(0, 1)))
    assert summary.to_pandas().loc["km/h", "sd"] == summary["sd"][2]
    lines = str(summary).splitlines()
    assert (lines[0], lines[-1]) == ("NUTS, 4 chains x 1000 draws of 10 parameters", "No problems detected.")
    assert float(lines[4].split()[1]) == pytest.approx(summary["mean"][2], abs=0.006)


@pytest.mark.parametrize(("mean", "sd"), [(1.7e9, 0.01), (3e-12, 1e-14), (0, 1e20)])
def test_printed_means_resolve_the_sd(mean, sd):
    draws = mean + sd * np.random.default_rng(0).standard_normal((2, 50, 1))
    row = str(mc.Posterior(draws, [Variable("a")], "made up").summary()).splitlines()[2]
    assert abs(float(row.split()[1]) - draws.mean()) < 0.05 * sd


def test_names_stay_text_in_html(posterior):
    html = posterior._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert "<b>" not in html


def test_a_stuck_chain_is_a_problem():
    stuck = sample_quietly(standard_normal(2), mc.mcmc.HMC(1e6, n_steps=1), warmup=0, draws=20, rng=0)
    assert np.isnan(stuck.summary()["r_hat"]).all()
    assert any("stuck" in problem for problem in stuck.problems)


def test_chains_in_different_modes_are_a_problem():
    target = mc.Target(lambda x: -0.5 * (abs(x[0]) - 30) ** 2, 1, grad=lambda x: 30 * np.sign(x) - x)
    problems = sample_quietly(target, chains=2, init=[[-30], [30]], rng=0).problems
    assert "R-hat is above 1.01 for 'x[0]'" in problems[0]
    assert "effective sample size is below 400" in problems[1]


@pytest.mark.usefixtures("close_figures")
def test_plots_show_names_as_plain_text(posterior):
    forest, traces = posterior.plot(), posterior.plot(AWKWARD)
    for figure in (forest, traces):
        figure.canvas.draw()  # the backslash would fail here if it were read as TeX
    assert [label.get_text() for label in forest.axes[0].get_yticklabels()] == posterior.names
    assert [axes.get_title("left") for axes in traces.axes[::2]] == AWKWARD
    np.testing.assert_array_equal(traces.axes[3].lines[2].get_ydata(), posterior.draws[2, :, 1])
    assert np.trapezoid(*traces.axes[0].lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.01)


def test_export_to_arviz(posterior):
    import arviz_stats

    tree = posterior.to_arviz()
    np.testing.assert_array_equal(tree.posterior["effect"].sel(town="Oslo", year=2003), posterior["effect"][..., 0, 2])
    assert tree.sample_stats["diverging"].dtype == bool
    assert len(tree.posterior.data_vars) == 5
    np.testing.assert_allclose(arviz_stats.rhat(tree)["effect"].values.ravel(), posterior.summary()["r_hat"][4:])


def test_a_missing_extra_is_named(posterior, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match="'arviz' extra"):
        posterior.to_arviz()


def test_a_result_pickles_without_its_chains(posterior):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(posterior)).draws, posterior.draws)


def test_saving_keeps_everything(posterior, tmp_path):
    posterior.save(tmp_path / "fit")
    loaded = mc.load(tmp_path / "fit")
    for name in ("draws", "stats", "names", "method", "exact", "weights", "problems"):
        np.testing.assert_equal(getattr(loaded, name), getattr(posterior, name))
    assert all(loaded.to_arviz()[g].identical(posterior.to_arviz()[g]) for g in ("posterior", "sample_stats"))
    with pytest.raises(ValueError, match="loaded"):
        loaded.extend(10)


def test_a_crash_while_saving_leaves_the_old_file(posterior, tmp_path, monkeypatch):
    def crash(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "fit.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", crash)
    with pytest.raises(OSError, match="disk full"):
        posterior.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("fault", ["truncated", "empty", "flipped byte", "another npz", "pickle"])
def test_a_damaged_file_is_refused(posterior, tmp_path, fault):
    path = tmp_path / "fit.npz"
    posterior.save(path)
    whole = path.read_bytes()
    if fault in ("another npz", "pickle"):
        np.savez(path, draws=np.array([{}] if fault == "pickle" else [1]))
    else:
        flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
        path.write_bytes({"truncated": whole[:-100], "empty": b"", "flipped byte": flipped}[fault])
    with pytest.raises(ValueError, match="truncated, damaged or not a fastmc file"):
        mc.load(path)


def test_a_newer_format_is_refused(posterior, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastmc.results.archive.FORMAT_VERSION", 99)
        posterior.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        mc.load(tmp_path / "fit.npz")


def test_no_changed_byte_loads_as_another_result(tmp_path):
    path = tmp_path / "fit"
    draws, weights = np.random.default_rng(0).random((4, 600, 1)), np.ones((4, 600))
    mc.Posterior(draws, [Variable("x")], "by hand", weights=weights).save(path)
    raw, refused = path.read_bytes(), 0
    for place in [*range(700), *range(len(raw) - 300, len(raw))]:
        path.write_bytes(raw[:place] + bytes([raw[place] ^ 6]) + raw[place + 1 :])
        try:
            loaded = mc.load(path)
        except ValueError:
            refused += 1
        else:
            np.testing.assert_array_equal([loaded.draws[..., 0], loaded.weights], [draws[..., 0], weights])
    assert 500 < refused < 1000


def test_saving_never_replaces_a_pipe(posterior, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        posterior.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.slow
def test_the_installed_arviz_reads_the_export(posterior):
    arviz = pytest.importorskip("arviz")
    np.testing.assert_allclose(arviz.summary(posterior.to_arviz())["mean"], posterior.summary()["mean"], atol=0.01)
