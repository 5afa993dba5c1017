"""What the names of splits and classes mean, however people spell them."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from adder_runtime import class_lists

Role = Literal["train", "test", "val"]

# In order of preference: where there is no test split, the validation split is scored.
ROLES: dict[str, tuple[Role, ...]] = {"train": ("train",), "test": ("test", "val")}

_ROLE_WORDS: dict[Role, str] = {
    "train": "train(ing)?",
    "test": "test(ing)?|hold ?out|held ?out",
    "val": "val|valid|validate|validation|dev|eval|evaluation",
}
_FILLER = "( ?(sets?|data|datasets?|images?|imgs?|pictures|photos|files|split|dir|folder|labels?|[0-9]+))*"
_CONTAINER = re.compile(
    "(images?|imgs?|jpe?g|png|pictures|photos|data ?(sets?)?|files|all|part|batch)( ?(part|[0-9]+))*"
)
_UNLABELLED = re.compile(f"(unlabell?ed|unsorted|(.* )?pred(ict|ictions?)?){_FILLER}")


@functools.lru_cache(1024)  # a table repeats its splits on every row
def role_of(name: str, *, prefixed: bool = True) -> Role | None:
    """The split that a name such as Training, test_set or val2017 stands for; if `prefixed`, seg_train too."""
    words, prefix = words_of(name), "(.* )?" if prefixed else ""
    return next((role for role, stem in _ROLE_WORDS.items() if re.fullmatch(f"{prefix}({stem}){_FILLER}", words)), None)


def is_container(name: str) -> bool:
    """Whether a folder is called images, data_part_1 or the like."""
    return bool(_CONTAINER.fullmatch(words_of(name)))


def says_no_class(name: str) -> bool:
    """Whether a folder's name, such as images or unknown, says nothing of what its pictures show."""
    return is_container(name) or is_unlabelled(name) or words_of(name) == "unknown"


def is_unlabelled(name: str) -> bool:
    """Whether a folder is called unlabelled, to_predict or the like, as no class is."""
    return bool(_UNLABELLED.fullmatch(words_of(name)))


def without_role(name: str) -> tuple[Role | None, str]:
    """The split that one word of `name` stands for, as in train_cats or testA, and the other words."""
    words = words_of(name).split()
    place, role = next(((n, role) for n, word in enumerate(words) if (role := role_of(word))), (len(words), None))
    return role, " ".join(words[:place] + words[place + 1 :])


def is_numeral(name: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", name))


@functools.lru_cache(2**12)
def loosely(name: str) -> str:
    """A name without the differences that a folder's name forces or invites: "T-shirt/top" and "t-shirt_top"."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    if re.fullmatch("-?[0-9]{1,18}", plain):
        return str(int(plain))
    return re.sub(r"[\s_/:-]+", " ", plain).strip() or plain


def usual_spellings(labels: Collection[str]) -> dict[str, str]:
    """Typed "Cat" and "cat" are one class, where the letters "A" and "a" are two."""
    counts = Counter(labels)
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label.swapcase())):
        usual.setdefault(loosely(label), label)
    return {label: label if len(label) == 1 and label.isalpha() else usual[loosely(label)] for label in counts}


def numbers_by_name(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """The place of each name among the `known` ones, or -1."""
    if tuple(names) == tuple(known):
        return list(range(len(known)))
    exact, loose = _unique_numbers(known), _unique_numbers([loosely(name) for name in known])
    if tuple(known) == class_lists.IMAGENET:  # its folders are called n01440764, or 0
        loose |= _unique_numbers(class_lists.IMAGENET_IDS)
        if all(map(is_numeral, names)) and len(names) > 10:
            loose |= _unique_numbers([str(number) for number in range(len(known))])
    return [exact.get(name, loose.get(loosely(name), -1)) for name in names]


def extended(known: Sequence[str], names: Sequence[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """`known` followed by the names that it lacks, and the place of each of `names` in that list."""
    numbers = dict(zip(names, numbers_by_name(names, known), strict=True))
    new = [name for name, number in numbers.items() if number < 0]
    return (*known, *new), numbers | {name: len(known) + place for place, name in enumerate(new)}


def _unique_numbers(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: number for number, name in enumerate(names) if counts[name] == 1}


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()
