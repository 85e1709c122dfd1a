"""Image files as a source."""

import hashlib
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image

from unswayed.data.folders import FileList
from unswayed.data.parallel import attempts
from unswayed.data.pictures import check_picture, read_picture
from unswayed.data.resize_crop import ResizeCrop
from unswayed.preprocessing import Preprocessing

FINGERPRINTED_FILES = 5000


class ImageFiles(ResizeCrop):
    def __init__(
        self,
        files: FileList | Iterable[Path],
        size: int | tuple[int, int],
        *,
        crop_pct: float = 224 / 256,
        least_area: float = 0.08,
    ) -> None:
        frame = (size, size) if isinstance(size, int) else size
        super().__init__(Preprocessing(frame, crop_pct=crop_pct), least_area)
        self.files = files if isinstance(files, FileList) else FileList.of(files)

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, row: int, least_side: int) -> Image.Image:
        return read_picture(self.files[row], least_side)

    def fingerprint(self) -> str:
        """Covers every relative name, and the size and middle of an even sample of the files."""
        digest = hashlib.sha256(self._framing())
        digest.update(self.files.packed_names)
        for row in range(0, len(self), math.ceil(len(self) / FINGERPRINTED_FILES) or 1):
            # Naming unreadable files is left to `damaged`.
            with suppress(OSError), self.files[row].open("rb") as file:
                length = file.seek(0, os.SEEK_END)
                file.seek(length // 2)
                digest.update(length.to_bytes(8) + file.read(4096))
        return digest.hexdigest()

    def damaged(self) -> dict[int, str]:
        """The rows that cannot be read, each with a message that names its file."""
        outcomes = attempts(lambda row: check_picture(self.files[row]), len(self))
        return {row: str(outcome) for row, outcome in enumerate(outcomes) if outcome}
