"""Finding the photos that show the same object, so that a split can keep them on one side.

Two photos are linked if they depart from their class's mean in the same way, and are much closer
to each other than to their further neighbours (Lowe's ratio test). An object is a connected
component of the links.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from unswayed.data.signatures import SIGNATURE_SIZE, signature

__all__ = ["SIGNATURE_SIZE", "find_objects", "signature"]

NEIGHBOURS = 12
RATIO = 0.6
"""A link is shorter than this share of each end's cosine distance to its last neighbour."""
CROWDED = 0.2
"""That distance counts as at least this, since a video's frames have only each other near."""
LARGEST_ISLAND = 0.4
"""A larger share of a class is taken for one of the class's looks, and not for an object."""
SHRINKAGE = 0.01
"""The share of the total variance that whitening adds to every direction's."""
WIDTH = 384
"""Wider embeddings are pooled to this."""
COMPONENTS = 128
"""Whitening keeps this many principal components."""
SAMPLE = 8192
"""About how many rows estimate a covariance."""
BLOCK = 2048
"""The most rows that are all compared with each other."""


def find_objects(
    labels: Tensor,
    signatures: Tensor | None,
    embeddings: Tensor | None = None,
    ids: Tensor | None = None,
) -> Tensor:
    """Each row's object, numbered from 0 in order of first row.

    Rows with a non-zero id are grouped by it alone. A row whose signature is zero stays single.
    """
    rows = torch.arange(len(labels))
    given = torch.zeros_like(rows, dtype=torch.bool) if ids is None else ids != 0
    links = [] if ids is None else [rows[given][equal_rows(ids[given])]]
    rows = rows[~given]
    views: list[Tensor] = []
    if signatures is not None:
        rows = rows[signatures[rows].ne(0).any(1)]
        links.append(rows[equal_rows(signatures[rows])])
        # Copies would crowd out a picture's other neighbours, so one stands for all in its class.
        copies = links[-1][1]
        first, row = equal_rows(torch.stack([copies, labels[rows]], 1))
        rows = rows[first == row]
        views += signatures[rows].chunk(2, 1)
    if embeddings is not None:
        views.append(embeddings[rows])
    if views and len(rows):
        classes = labels[rows].unique(return_inverse=True)[1]
        views = [_residuals(view, classes) for view in views]
        for members in _members(classes):
            features = F.normalize(torch.cat([view[members] for view in views], 1))
            links.append(rows[members[_links(features)]])
    return components(len(labels), links)


def equal_rows(values: Tensor) -> Tensor:
    """Links, 2×N, from the first row that equals each row to that row."""
    array = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
    keys = array.view(f"V{array.shape[1] * array.itemsize}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return torch.from_numpy(np.stack([first[inverse], np.arange(len(keys))]))


def components(count: int, links: list[Tensor]) -> Tensor:
    """Each of `count` rows' connected component, numbered in order of first row."""
    ends = torch.cat([torch.zeros(2, 0, dtype=torch.int64), *links], 1).numpy()
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    found = torch.from_numpy(connected_components(graph, directed=False)[1])
    return equal_rows(found)[0].unique(return_inverse=True)[1]


def _members(groups: Tensor) -> tuple[Tensor, ...]:
    return groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    return values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add_(0, groups, values)


def _residuals(view: Tensor, classes: Tensor) -> Tensor:
    """Unit vectors: each row less its class's mean, after PCA whitening with shrinkage."""
    if view.shape[1] > WIDTH:
        view = F.adaptive_avg_pool1d(view, WIDTH)
    view = view.to(torch.float32, copy=True).nan_to_num_(0, 0, 0)
    view -= (_sums(view, classes) / classes.bincount()[:, None])[classes]
    sample = view[:: 1 + len(view) // SAMPLE].double()
    variances, axes = torch.linalg.eigh(sample.T @ sample)
    added = (SHRINKAGE + 1 / len(sample)) * variances.sum() + 1e-12
    return F.normalize(view @ (axes / (variances + added).sqrt())[:, -COMPONENTS:].float())


def _links(features: Tensor) -> Tensor:
    """Links among one class's rows, 2×N."""
    links = _close_pairs(features)
    objects = components(len(features), [links])
    large = objects.bincount() > NEIGHBOURS
    if not large.any():
        return links
    # A large object fills its own neighbourhood, so look for more of it among the objects' means.
    more = _close_pairs(F.normalize(_sums(features, objects)))
    firsts = equal_rows(objects)[0].unique()
    return torch.cat([links, firsts[more[:, large[more].any(0)]]], 1)


def _close_pairs(features: Tensor) -> Tensor:
    """The pairs of rows that pass the ratio test or share an island, 2×N."""
    reach = torch.full((len(features),), torch.inf)
    pairs, lengths = [torch.zeros(2, 0, dtype=torch.int64)], [torch.zeros(0)]
    for rows in _blocks(features):
        if len(rows) < 2:
            continue
        block = features[rows]
        cosines, nearest = (block @ block.T).fill_diagonal_(-1).topk(min(NEIGHBOURS, len(rows) - 1))
        reach[rows] = reach[rows].minimum(1 - cosines[:, -1])
        pairs.append(torch.stack([rows[:, None].expand_as(nearest), rows[nearest]]).flatten(1))
        lengths.append(1 - cosines.flatten())
    ends, length = torch.cat(pairs, 1), torch.cat(lengths)
    near = length <= reach[ends[0]]
    ends, length = ends[:, near], length[near]
    passed = length < RATIO * reach.clamp(CROWDED, 1)[ends].amin(0)
    return ends[:, passed | _on_island(ends, length < RATIO, len(features))]


def _on_island(ends: Tensor, short: Tensor, count: int) -> Tensor:
    """Which edges lie in a small component of `short` edges that holds all its rows' neighbours.

    A still camera's frames differ by noise alone, so none is much closer than the rest.
    """
    parts = components(count, [ends[:, short]])
    start, end = parts[ends]
    islands = parts.bincount() <= LARGEST_ISLAND * count
    islands[start[start != end]] = False
    return islands[start]


def _blocks(features: Tensor) -> Iterator[Tensor]:
    """Sets of rows to compare: all, or the cells of an inverted file, with each row in two."""
    if len(features) <= BLOCK:
        yield torch.arange(len(features))
        return
    centres = features[:: BLOCK // 6]
    for _ in range(2):  # spherical k-means
        centres = F.normalize(_sums(features, _nearest(features, centres, 1)))
    for entries in _members(_nearest(features, centres, 2)):
        yield from (entries // 2).split(BLOCK)


def _nearest(features: Tensor, centres: Tensor, count: int) -> Tensor:
    """Each row's `count` nearest centres, flattened."""
    parts = features.split(BLOCK)
    return torch.cat([(part @ centres.T).topk(count).indices.flatten() for part in parts])
