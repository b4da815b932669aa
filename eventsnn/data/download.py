"""Fetching a published data set once, into a cache."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventsnn.errors import FileError
from eventsnn.progress import progress_bar

TIMEOUT_SECONDS = 20
MAX_DOWNLOAD_BYTES = 2**28


@dataclass(frozen=True)
class Download:
    """Where a data set's files are served, in order of preference, and each file's checksum."""

    mirrors: tuple[str, ...]
    checksums: Mapping[str, str]


def fetch(name: str, download: Download, progress: bool | None = None) -> Path:
    """Return the folder that holds the files, fetching those that are missing or damaged."""
    import pooch

    folder = Path(os.environ.get("EVENTSNN_CACHE") or pooch.os_cache("eventsnn")).expanduser() / name

    def transfer(url: str, target: str, _: Any) -> None:
        # pooch's own downloader has no bound on size, and drives only tqdm's bars.
        import requests

        with (
            requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response,
            Path(target).open("wb") as file,
        ):
            response.raise_for_status()
            total = int(response.headers.get("content-length", 0)) or None
            with progress_bar(f"Downloading {url.rpartition('/')[2]}", total, progress) as advance:
                for chunk in response.iter_content(2**16):
                    advance(file.write(chunk))
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise ValueError(f"the server sent more than {MAX_DOWNLOAD_BYTES:,} bytes")

    for file, checksum in download.checksums.items():
        for mirror in download.mirrors:
            try:
                pooch.retrieve(mirror + file, checksum, file, folder, downloader=transfer)
                break
            except (OSError, ValueError) as error:
                failure = error
        else:
            raise FileError(
                f"Cannot download {file} into {folder}. Get {', '.join(download.checksums)} from "
                f"{download.mirrors[0]}, and give their folder with --data or as the path. "
                f"The cause: {failure}"
            ) from failure
    return folder
