import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skherd import datasets
from skherd.datasets import files

CONTENT = b"Text,Impressions\nhello,5\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serve a made-up ad export on localhost. Yield its path there, and a call that fetches it."""
    path = tmp_path / "site" / "text breakdown.csv"
    path.parent.mkdir()
    path.write_bytes(CONTENT)
    monkeypatch.setenv("SKHERD_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=path.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(CONTENT).hexdigest()
        yield path, partial(files.find_or_download, "ads", path.name, *source, tmp_path)
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    path, fetch = served
    assert fetch().read_bytes() == CONTENT
    path.unlink()
    assert fetch().read_bytes() == CONTENT


def test_a_download_with_another_checksum_is_refused(served):
    path, fetch = served
    path.write_bytes(b"something else")
    with pytest.raises(OSError, match="checksum"):
        fetch()


def test_skherd_data_is_tried_first_and_never_overwritten(served, tmp_path):
    path, fetch = served
    own = tmp_path / "own" / "ads" / path.name
    own.parent.mkdir(parents=True)
    path.rename(own)
    assert fetch() == own
    own.write_bytes(b"edited")
    with pytest.raises(ValueError, match="not the published file"):
        fetch()
    assert own.read_bytes() == b"edited"


@pytest.mark.parametrize("name", list(files.SOURCES))
def test_each_data_set_gives_credit_and_licence(real, name):
    description = real(name).DESCR
    assert "Credit: " in description
    assert "Licence: " in description


def test_upworthy_has_the_advised_tests_beside_the_raw_rows(real):
    data = real("upworthy")
    compared = data.frame.dropna(subset="test")
    assert (len(data.frame), len(compared), len(data.arms)) == (22_666, 9140, 8844)
    assert data.arms["test"].nunique() == 2033
    assert data.arms["clicks"].sum() == compared["clicks"].sum()
    assert not data.arms["test_week"].between(201325, 201402).any()


def test_the_feed_follows_its_stated_truth():
    feed = datasets.make_feed(200, 20_000, random_state=0)
    assert_allclose(
        feed.frame[feed.impressions].sum(), feed.expected_impressions.sum(axis=0), rtol=0.03
    )
    assert feed.frame.equals(datasets.make_feed(200, 20_000, random_state=0).frame)


@pytest.mark.parametrize(
    "name", ["n_pages", "n_posts", "max_age", "n_bins", "n_content", "growth", "virality"]
)
def test_an_impossible_feed_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        datasets.make_feed(**{name: -1 if name in ("growth", "virality") else 0})


def test_local_threads_copy_as_often_as_stated():
    threads = datasets.make_threads(40_000, 2, copying=0.3, base_rates=(0.7, 0.3), random_state=0)
    first, second = np.split(threads.frame["choice"].to_numpy(), 2)
    assert (first == second).mean() == pytest.approx(0.3 + 0.7 * (0.7**2 + 0.3**2), abs=0.008)
    assert threads.history_weight == pytest.approx(0.15)
