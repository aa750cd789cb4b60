import os
import resource

import pytest

import bayesaudit as ba
from bayesaudit.io.writing import PAGE

MODEL = ba.GaussianMean("body_mass_g")


@pytest.fixture
def data(tmp_path):
    ba.example("penguins").dropna().to_csv(path := tmp_path / "rows.csv", index=False)
    return path


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_output_replaces_data_under_any_name(data, link):
    fit, before, target = ba.fit(MODEL, data), data.read_bytes(), data
    loaded = ba.load(fit.save(data.with_name("fit.nc")))
    if link:
        link(data, target := data.with_name("other.nc"))
    for write in (fit.save, loaded.save, loaded.to_html, ba.compare({"a": fit}).to_html):
        with pytest.raises(ba.InputError, match="would overwrite"):
            write(target)
    assert data.read_bytes() == target.read_bytes() == before


def test_a_saved_fit_replaces_only_a_saved_fit(data):
    fit, path = ba.fit(MODEL, data), data.with_name("fit.nc")
    fit.save(fit.save(path))
    with pytest.raises(ba.InputError, match="not an earlier page"):
        fit.to_html(path)
    fit.to_arviz(log_likelihood=False, predictive=False).to_netcdf(path)
    with pytest.raises(ba.InputError, match="not an earlier saved fit"):
        fit.save(path)


def test_a_full_disk_leaves_the_earlier_page_whole(tmp_path):
    before, path = b"<!doctype html>\n<p>Earlier\n", tmp_path / "page.html"
    PAGE.write(path, [before])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(ba.InputError, match="Can't write the page"):
            PAGE.write(path, [before] * 10_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        PAGE.write(path, [b"page"])
        assert reader.read() == b"page"
    assert path.is_fifo()
