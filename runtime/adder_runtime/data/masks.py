"""Data for segmentation: a folder of pictures, and one of masks that give each pixel's class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.dataset import FolderDataset
from adder_runtime.data.listing import picture_folders, walk_pictures
from adder_runtime.data.names import ROLES, Role, role_of, without_role
from adder_runtime.data.picture_inputs import preprocess_of
from adder_runtime.data.samples import Indices, Labels
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.pictures import picture_size, read_mask
from adder_runtime.signature import Runnable

_PICTURES = re.compile("images?|imgs?|pictures|photos|jpeg ?images|img dir|inputs?|frames")
_MASKS = re.compile("masks?|labels?|annotations?|ann dir|gt|ground ?truth|targets?|segmentations?( class)?|trimaps")
_MASK_TAG = re.compile("^(mask|gt|label|seg)[_-]|[_-](mask|gt|labels?|seg|segmentation)$", re.IGNORECASE)

Folders = dict[Role | None, tuple[Path, Path]]
"""The pictures and the masks of each split."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskDataset(FolderDataset):
    masks: Sequence[Path]

    def expected(self, indices: Indices, model: Runnable) -> NDArray[Any]:
        """Each mask is cropped and resized along with its picture."""
        fitted = []
        for index in indices:
            mask, (width, height) = read_mask(self.masks[index]), picture_size(self.path(index))
            if abs(mask.shape[1] / mask.shape[0] * height / width - 1) > 0.02:
                raise InputError(
                    f"{self.masks[index]} is {mask.shape[1]}x{mask.shape[0]}, so it cannot cover its picture, "
                    f"which is {width}x{height}"
                )
            fitted.append(preprocess_of(model).fit_mask(mask))
        return np.stack(fitted)

    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        return super()._inputs_of(chosen) | {"masks": [self.masks[index] for index in chosen]}


def find(root: Path) -> Folders:
    """images and masks, with the splits above them (val/images), below them (images/val) or in their names."""
    inside = picture_folders(root)
    found: Folders = {}
    for role, (pictures, masks) in _pairs(inside).items():
        below = [{role_of(one.name): one for one in picture_folders(folder)} for folder in (pictures, masks)]
        splits: Folders = {one: (below[0][one], below[1][one]) for one in below[0] if one and one in below[1]}
        found |= splits or {role: (pictures, masks)}
    for folder in inside:
        if (role := role_of(folder.name, prefixed=False)) and (pair := _pairs(picture_folders(folder)).get(None)):
            found[role] = pair
    return found


def read(root: Path, found: Folders, split: str) -> MaskDataset:
    roles = [role for role in (*ROLES[split], None) if role in found]
    if not roles:
        raise MissingSplitError(f"{root} has no {split} split with pictures and masks")
    pictures, masks = found[roles[0]]
    by_name: dict[str, list[str]] = {}
    for mask in sorted(walk_pictures(masks)):
        by_name.setdefault(_name(mask), []).append(mask)
    files = sorted(walk_pictures(pictures))
    for file in files:
        if len(own := by_name.get(_name(file), [])) != 1:
            raise InputError(f"{pictures / file} needs one mask of the same name in {masks}, and has {len(own)}")
    return MaskDataset(
        root=pictures,
        files=files,
        masks=[masks / by_name[_name(file)][0] for file in files],
        labels=np.zeros(len(files), np.int64),
        class_names=None,
        labelled=False,
        split=roles[0] and split,
        source=f"{pictures}, with the masks in {masks}",
    )


def _pairs(folders: list[Path]) -> Folders:
    pictures: dict[Role | None, Path] = {}
    masks: dict[Role | None, Path] = {}
    for folder in folders:
        role, rest = without_role(folder.name)
        for pattern, kind in ((_PICTURES, pictures), (_MASKS, masks)):
            if pattern.fullmatch(rest):
                kind[role] = folder
    return {role: (folder, masks[role]) for role, folder in pictures.items() if role in masks}


def _name(file: str) -> str:
    path = PurePosixPath(file)
    return str(path.parent / _MASK_TAG.sub("", path.stem)).casefold()
