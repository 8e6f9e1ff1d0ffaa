"""Finding or downloading the public files, each at a pinned commit and checksum."""

import hashlib
import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote

from sklearn.datasets import fetch_file, get_data_home

Folder: TypeAlias = str | os.PathLike[str] | None

SOURCES = tomllib.loads(files(__package__).joinpath("sources.toml").read_text(encoding="utf-8"))


def describe(dataset: str) -> str:
    """Say what a data set holds, whose it is and how it may be used."""
    return "{about}\nCredit: {credit}.\nLicence: {licence}.".format(**SOURCES[dataset])


def fetch(dataset: str, name: str, data_home: Folder) -> Path:
    """Return the path of one of a data set's files."""
    source = SOURCES[dataset]
    return find_or_download(dataset, name, source["address"], source["sha256"][name], data_home)


def find_or_download(
    dataset: str, name: str, address: str, checksum: str, data_home: Folder
) -> Path:
    """Return the path of a file: from ``SKHERD_DATA`` if it is there, else from the cache."""
    folder = os.environ.get("SKHERD_DATA")
    if folder and (path := Path(folder, dataset, name)).is_file():
        # fetch_file would overwrite a changed file, and this folder is the caller's.
        if hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
            raise ValueError(f"{path} is not the published file. Restore it, or move it away.")
        return path
    cache = Path(get_data_home(data_home), "skherd", dataset)
    cache.mkdir(parents=True, exist_ok=True)
    return fetch_file(f"{address}/{quote(name)}", cache, name, checksum)
