import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphlake import GraphlakeError, Lake, Neighbourhood, Normalizer
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.reader.readings import BOTH, FOLDED, LAYOUT, TILE, everything, lake_of, normalized, stacked


def assert_scaled_as_fitted_on(ours, raw, fitted_on, method):
    for result, values, train in zip(stacked(ours), stacked(raw), stacked(fitted_on), strict=True):
        assert_allclose(result, normalized(values, train, method), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("collections", "view", "method"),
    [(BOTH, "focus", "log"), (BOTH, Neighbourhood(1, "producers"), "minmax"), (TILE, "pruned", "standard")],
)
def test_is_fitted_on_exactly_the_datasets_raw_graphs(demo_lake, collections, view, method):
    def read(folds, **options):
        options |= {"view": view, "repair_padding": True, "memory_features": True}
        return Lake(demo_lake).dataset(collections, FOLDED, folds=folds, **options)

    fitted = read([1, 2]).fit_normalizer(method)
    assert_scaled_as_fitted_on(read([0], normalize=fitted), read([0]), read([1, 2]), method)
    assert read([1, 2], normalize=fitted, drop_constant=True, dedup="min").fit_normalizer(method) == fitted


@pytest.mark.parametrize(("collection", "view"), [(LAYOUT, "focus"), (TILE, "full")])
@pytest.mark.parametrize("lake", ["demo_lake", "real_lake"])
def test_on_the_train_split_it_has_the_bits_of_the_table(request, lake, collection, view):
    def read(**options):
        return Lake(request.getfixturevalue(lake)).dataset(collection, "train", view=view, **options)

    for method in ("standard", "minmax", "log"):
        by_name, fitted = read(normalize=method), read(normalize=read().fit_normalizer(method))
        assert (by_name.version, everything(by_name[0])) == (fitted.version, everything(fitted[0]))


@pytest.mark.integration
def test_features_with_more_values_than_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr("graphlake.lake.parquet_file.ROW_GROUP_ROWS", 1000)
    monkeypatch.setattr("graphlake.reader.fitting._ENTRIES_PER_GROUP", 500)
    graphs = {(TILE, "valid", str(seed)): tile_graph(seed, 2500) for seed in range(5)}
    for seed, arrays in enumerate(graphs.values()):
        arrays["config_feat"][:, 0] = np.random.default_rng(seed).lognormal(9, 3, 2500)
    lake = lake_of(tmp_path, graphs)
    data = lake.dataset(TILE, "valid")
    some = data.subset([0, 2, 4])
    assert_scaled_as_fitted_on(lake.dataset(TILE, "valid", normalize=some.fit_normalizer("log")), data, some, "log")


@pytest.mark.parametrize(("collection", "make"), [(LAYOUT, layout_graph), (TILE, tile_graph)])
@pytest.mark.integration
def test_a_held_out_fold_cannot_change_the_parameters(tmp_path, collection, make):
    """The graphs share their files: a pool, and for tile a shard too."""

    def fitted(folds):
        lake.dataset(collection, "valid", folds=folds).fit_normalizer("log").save(tmp_path / "fitted.json")
        return json.loads((tmp_path / "fitted.json").read_text())

    lake = lake_of(tmp_path, {(collection, "valid", str(seed)): make(seed) for seed in range(8)})
    held_out = lake.dataset(collection, "valid", folds=[0]).graph_ids
    without, with_all = fitted([1, 2, 3, 4]), fitted(range(5))

    changed = {(collection, "valid", name): make(int(name), 99, batch=4096, configs_seed=1) for name in held_out}
    lake_of(tmp_path, changed)

    assert lake.dataset(collection, "valid", folds=[0]).graph_ids == held_out
    assert fitted([1, 2, 3, 4]) == without
    assert all(fitted(range(5))[part] != with_all[part] for part in ("nodes", "configs"))


def test_fitting_reads_no_layout_config(tmp_path):
    data = lake_of(tmp_path, {(LAYOUT, "train", "a"): layout_graph(0)}).dataset(LAYOUT, "train")
    expected = data.fit_normalizer()
    shutil.rmtree(tmp_path / "lake/layout_configs")
    assert data.fit_normalizer() == expected
    assert not list(tmp_path.rglob("*.arrow"))


@pytest.mark.parametrize("view", ["focus", Neighbourhood(1)])
def test_a_method_is_fitted_on_several_train_splits_together(demo_lake, view):
    lake, collections = Lake(demo_lake), [LAYOUT, "layout-nlp-random"]
    train = lake.dataset(collections, "train", view="focus" if view == "focus" else "pruned")
    ours, raw = (lake.dataset(collections, "test", view=view, normalize=method) for method in ("standard", None))
    assert_scaled_as_fitted_on(ours, raw, train, "standard")


@pytest.mark.parametrize(("left_out", "part"), [("nodes", 0), ("configs", 1)])
def test_what_is_not_fitted_stays_as_it_is(demo_lake, left_out, part):
    def read(**options):
        return Lake(demo_lake).dataset(LAYOUT, "train", **options)

    ours = stacked(read(normalize=read().fit_normalizer(**{left_out: False}), drop_constant=True))
    assert_array_equal(ours[part], stacked(read())[part])
    assert_array_equal(ours[1 - part], stacked(read(normalize="standard", drop_constant=True))[1 - part])


def test_it_travels(demo_lake, tmp_path):
    lake = Lake(demo_lake)
    fitted = lake.dataset(LAYOUT, "valid", memory_features=True).fit_normalizer("log", configs=False)
    fitted.save(path := tmp_path / "scaling.json")
    assert Normalizer.load(path) == pickle.loads(pickle.dumps(fitted)) == fitted

    path.write_text(json.dumps(saved := json.loads(path.read_text()), indent=2))
    raw, ours = (lake.dataset(TILE, "test", normalize=each)[0].node_feat for each in (None, Normalizer.load(path)))
    center, scale = np.array([(each["center"], each["scale"]) for each in saved["nodes"][:140]]).T
    assert_allclose(ours, (np.log1p(raw.astype(float)) - center) * scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: "", "truncated"),
        (lambda text: text[:500], "not as it was written"),
        (lambda text: text.replace('"scale":0.0', '"scale":1.0', 1), "not as it was written"),
        (lambda text: '{"kendall_tau": 0.5}', "missing required field"),
        (lambda text: "[1, 2]", "Expected `object`"),
        (lambda text: "\x80PK", "malformed"),
        (lambda text: json.dumps(json.loads(text) | {"format": "graphlake-normalizer-2"}), "normalizer-2"),
        (lambda text: json.dumps(json.loads(text) | {"method": "zscore"}), "zscore"),
        (lambda text: json.dumps(json.loads(text) | {"nodes": json.loads(text)["nodes"][1:]}), "node features"),
        (lambda text: json.dumps(json.loads(text)).replace('"scale": 0.0', '"scale": NaN'), "malformed"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(demo_lake, tmp_path, spoil, cause):
    Lake(demo_lake).dataset(LAYOUT, "test").fit_normalizer().save(path := tmp_path / "scaling.json")
    path.write_text(spoil(path.read_text()))
    with pytest.raises(GraphlakeError, match=rf"scaling\.json is damaged, or was not written by.*{cause}"):
        Normalizer.load(path)


@pytest.mark.integration
def test_a_file_on_s3(demo_lake, bucket):
    fitted = Lake(demo_lake).dataset(LAYOUT, "test").fit_normalizer()
    fitted.save(f"{bucket}/scaling.json")
    assert Normalizer.load(f"{bucket}/scaling.json") == fitted


def test_what_cannot_be_fitted_or_applied(demo_lake, tmp_path):
    lake = Lake(demo_lake)
    data = lake.dataset(LAYOUT, "test")
    fitted = data.fit_normalizer()
    for attempt, message in [
        (lambda: data.fit_normalizer("zscore"), "'minmax'"),
        (lambda: data.fit_normalizer(nodes=False, configs=False), "nothing to fit"),
        (lambda: data.subset([]).fit_normalizer(), "no graphs to fit on"),
        (lambda: lake.dataset(TILE, "test", normalize=fitted), "another kind of configs"),
        (lambda: lake.dataset(LAYOUT, "test", normalize=fitted, repair_padding=True), "repair_padding=False"),
        (lambda: lake.dataset(LAYOUT, "test", normalize=fitted, memory_features=True), "without memory_features"),
        (lambda: Normalizer.load(tmp_path / "absent.json"), r"absent\.json: No such file"),
    ]:
        with pytest.raises(GraphlakeError, match=message):
            attempt()
