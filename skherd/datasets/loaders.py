"""Five public data sets."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skherd._base.checks import check_option
from skherd.datasets.files import Folder, describe, fetch


def fetch_facebook_contest(*, coding: str = "true", data_home: Folder = None) -> Bunch:
    """Load the 558 comments that answered one Facebook contest in July 2018.

    Parameters
    ----------
    coding : {"true", "published"}, default="true"
        The file holds running totals, and where two comments share a second the first row rises
        by two and the second by nothing. "true" recovers both answers. "published" reads one
        answer per row, as the article did, which turns 21 answers of "five" into "other".
    data_home : path, optional
        Where to keep downloads; by default scikit-learn's folder. ``SKHERD_DATA`` is tried first.

    Returns
    -------
    Bunch
        ``frame`` has ``time`` (seconds since the start of 2018-07-09) and ``answer``. ``counts``
        has the earlier answers as that coding sees them, ``target`` is the answer, and ``DESCR``
        gives credit and licence.
    """
    check_option("coding", coding, ["true", "published"])
    raw = pd.read_csv(fetch("facebook_contest", "fb-comments.csv", data_home))
    five = raw["ans5"] + raw["ans5a"] + raw["ans35"]
    totals = pd.DataFrame({"five": five, "other": raw["comments"] + raw["corr"] - five})
    counts = totals.shift(fill_value=0)
    is_five = totals["five"] > counts["five"]
    if coding == "true":
        moment = raw["time"]
        counts = counts.groupby(moment).transform("first")
        is_five = raw.groupby(moment).cumcount() < totals["five"] - counts["five"]
    frame = pd.DataFrame({"time": raw["time"], "answer": np.where(is_five, "five", "other")})
    return Bunch(
        frame=frame, counts=counts, target=frame["answer"], DESCR=describe("facebook_contest")
    )


def fetch_musiclab(*, experiment: int = 1, data_home: Folder = None) -> Bunch:
    """Load the song downloads of a MusicLab experiment.

    Parameters
    ----------
    experiment : {1, 2}, default=1
        The social signal was stronger in the second.
    data_home : path, optional
        Where to keep downloads; by default scikit-learn's folder. ``SKHERD_DATA`` is tried first.

    Returns
    -------
    Bunch
        ``frame`` has one row per download, by world and time: ``user``, ``world``, ``song`` (1 to
        48) and ``time``. Worlds 1 to 8 saw download counts, and world 9 saw none. The files' rows
        that name no song are no downloads; ``n_without_song`` counts them. ``DESCR`` gives credit
        and licence.
    """
    check_option("experiment", experiment, [1, 2])
    names = [f"dynamics_downloads_download_w{world}_v{experiment}.txt" for world in range(1, 10)]
    paths = [fetch("musiclab", name, data_home) for name in names]
    raw = pd.concat(pd.read_csv(p, comment="%", header=None, skipinitialspace=True) for p in paths)
    songs = raw.iloc[:, 2:50].to_numpy()
    columns = {"user": raw[0], "world": raw[1], "song": songs.argmax(axis=1) + 1}
    frame = pd.DataFrame(columns | {"time": pd.to_datetime(raw[50])})[songs.any(axis=1)]
    frame = frame.sort_values(["world", "time"], ignore_index=True)
    return Bunch(frame=frame, n_without_song=len(raw) - len(frame), DESCR=describe("musiclab"))


def fetch_facebook_metrics(*, data_home: Folder = None) -> Bunch:
    """Load 500 posts of one cosmetics page, with their lifetime impressions and engagement.

    Parameters
    ----------
    data_home : path, optional
        Where to keep downloads; by default scikit-learn's folder. ``SKHERD_DATA`` is tried first.

    Returns
    -------
    Bunch
        ``frame`` is the file as it stands: ``Paid``, ``like`` and ``share`` have blanks. ``DESCR``
        gives credit and licence.
    """
    path = fetch("facebook_metrics", "dataset_Facebook.csv", data_home)
    return Bunch(frame=pd.read_csv(path), DESCR=describe("facebook_metrics"))


def fetch_ad_campaign(*, data_home: Folder = None) -> Bunch:
    """Load a raw Meta Ads Manager export: seven ad texts by age and gender.

    Parameters
    ----------
    data_home : path, optional
        Where to keep downloads; by default scikit-learn's folder. ``SKHERD_DATA`` is tried first.

    Returns
    -------
    Bunch
        ``frame`` is the file as it stands, totals row and blanks included. ``DESCR`` gives credit
        and licence.
    """
    path = fetch("ad_campaign", "text breakdown.csv", data_home)
    return Bunch(frame=pd.read_csv(path), DESCR=describe("ad_campaign"))


def fetch_upworthy(*, data_home: Folder = None) -> Bunch:
    """Load Upworthy's randomised headline tests of 2013 to 2015.

    The file is Parquet, so reading it needs pyarrow, from the ``parquet`` extra.

    Parameters
    ----------
    data_home : path, optional
        Where to keep downloads; by default scikit-learn's folder. ``SKHERD_DATA`` is tried first.

    Returns
    -------
    Bunch
        ``arms`` has the 8,844 headlines that can be compared: ``test``, ``headline``,
        ``impressions``, ``clicks`` and ``test_week``, the test's first week, such as 201443. A
        test is the rows of one experiment that share a picture, if they have several headlines.
        The weeks 201325 to 201402 are left out, as the archive's authors advise. ``frame`` has
        all the file's 22,666 rows and its columns, and ``test``, which is blank in the rows left
        out. ``DESCR`` gives credit and licence.
    """
    frame = pd.read_parquet(fetch("upworthy", "upworthy_clean.parquet", data_home))
    advised = frame[~frame["test_week"].between(201325, 201402)]
    test = advised.groupby(["clickability_test_id", "eyecatcher_id"], dropna=False).ngroup()
    is_comparison = advised["headline"].groupby(test).transform("nunique") > 1
    frame["test"] = test[is_comparison].rank(method="dense").astype("Int64")
    arms = frame.groupby(["test", "headline"], as_index=False)[["impressions", "clicks"]].sum()
    arms["test_week"] = arms["test"].map(frame.groupby("test")["test_week"].min())
    return Bunch(frame=frame, arms=arms.astype({"test": int}), DESCR=describe("upworthy"))
