"""Segmentation masks that lie among the photos they describe."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from unswayed.data.folders import FileList, Place
from unswayed.data.labelled.names import letters
from unswayed.data.parallel import attempts
from unswayed.data.pictures import read_picture

_WORD = "(mask|seg|segmap|segmentation|gt|ground.?truth|label|anno|annotation|trimap|matte)"
_FOLDER = re.compile(rf"{_WORD}|.*{_WORD}s|(mask|segmentation|groundtruth).+")
_AFFIX = re.compile(rf"^{_WORD}s?(?![a-z])|((?<![a-z]){_WORD}s?|mask)([\W_]?\d+)?$", re.IGNORECASE)
_PHOTO_WORDS = re.compile("image|img|photo|rgb|jpe?g|png")
_MOST_COLOURS = 32
_MARGIN = 8
"""How far from black or white JPEG leaves a mask's pixels."""
_SHARP, _SOFT = 0.95, 0.6
"""The least share of such pixels. Only a grey file whose own name says so can be a soft mask."""

File = tuple[Place, str]


def find_masks(pictures: Mapping[Place, FileList]) -> set[File]:
    """The pictures that are named after a photo, and also look like masks."""
    named, twins = set(), set()
    for place, files in pictures.items():
        in_masks = any(_FOLDER.fullmatch(letters(folder)) for folder in place)
        stems = Counter(map(_stem, names := files.names()))
        for name in names:
            if in_masks or _AFFIX.search(_stem(name)):
                named.add((place, name))
            elif stems[_stem(name)] > 1:
                twins.add((place, name))
    if named:
        every = ((place, name) for place, files in pictures.items() for name in files.names())
        subjects = {_subject(name): (p, name) for p, name in every if (p, name) not in named}
        named = {(place, name) for place, name in named if _subject(name) in subjects}
        # A class called `labels` beside other scans: what they would describe is no photo.
        plain = [file for file in named if not _AFFIX.search(_stem(file[1]))]
        scans = _passing(_looks_like_mask, pictures, [subjects[_subject(n)] for _, n in plain])
        named -= {file for file in plain if subjects[_subject(file[1])] in scans}

    flat = _passing(_looks_like_mask, pictures, list(named | twins))
    photos = {(place, _stem(name)) for place, name in twins - flat}
    return {(p, name) for p, name in flat if (p, name) in named or (p, _stem(name)) in photos}


def _passing(
    test: Callable[[Path], bool], pictures: Mapping[Place, FileList], files: list[File]
) -> set[File]:
    """An unreadable file fails, and is named later with the others."""
    paths = [pictures[place].root / name for place, name in files]
    outcomes = attempts(lambda row: test(paths[row]), len(paths))
    return {file for file, outcome in zip(files, outcomes, strict=True) if outcome is True}


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _subject(name: str) -> str:
    """What `img_7.jpg` and `7_mask.png` share."""
    return _PHOTO_WORDS.sub("", letters(_AFFIX.sub("", _stem(name))))


def _looks_like_mask(path: Path) -> bool:
    """Nearly all black or white, or a few flat colours on black or white."""
    picture = read_picture(path, strict=False)
    levels = np.array(picture.convert("L").histogram())
    share = (levels[:_MARGIN].sum() + levels[-_MARGIN:].sum()) / levels.sum()
    if share >= _SHARP or (share and picture.getcolors(_MOST_COLOURS)):
        return True
    soft = share >= _SOFT and _AFFIX.search(path.stem)
    return bool(soft and np.ptp(np.asarray(picture), axis=2).max() <= _MARGIN)
