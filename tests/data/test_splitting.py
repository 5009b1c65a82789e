import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.data.dataset import SPLITS, Dataset, Photo
from soyops.data.settings import DataSettings
from soyops.data.splitting import extend_split, require_sound_split, split_fault

# GrowingSoy's videos: photos, then boxes of caruru, grassy weed and soy.
SOY = {
    "015": (46, 0, 0, 730),
    "104": (126, 0, 3, 2017),
    "110": (160, 16, 36, 2577),
    "163": (60, 0, 1, 1227),
    "170": (65, 73, 9, 1137),
    "189": (73, 1, 10, 910),
    "220": (71, 17, 35, 744),
    "226": (79, 61, 49, 775),
    "233": (83, 108, 125, 759),
}


def dataset_of(groups):
    """From each group's number of photos and of boxes a class. Its first photo has all the boxes."""
    photos = []
    for group, (count, *boxes) in groups.items():
        for place in range(count):
            class_ids = np.repeat(range(len(boxes)), boxes) if place == 0 else []
            name = f"{group}_{place}.jpg"
            labels = Boxes([[0, 0, 9, 9]] * len(class_ids), class_ids)
            photos.append(
                Photo(hashlib.sha256(name.encode()).hexdigest(), name, Path(name), (10, 10), labels, str(group))
            )
    return Dataset(tuple("abcdef"[: len(boxes)]), tuple(photos))


def split(dataset, **settings):
    return extend_split(dataset, DataSettings(split=settings))[0]


def counts(dataset):
    return [dataset.subset(side).box_counts().tolist() for side in SPLITS]


def groups_in(dataset, side):
    return {photo.group for photo in dataset.subset(side).photos}


def test_nine_uneven_videos_keep_most_weeds_for_training_and_enough_to_judge():
    dataset = split(dataset_of(SOY))
    train, validation, test = counts(dataset)
    assert "233" in groups_in(dataset, "train")
    assert min(np.divide(train, dataset.box_counts())) > 0.6
    assert min(test) >= 10
    assert min(validation) >= 10


def test_a_hundred_photos_meet_the_shares_and_a_rare_class_reaches_every_split():
    dataset = split(dataset_of({place: (1, 5, 4 * (place % 2), int(place % 4 == 0)) for place in range(100)}))
    assert np.allclose([len(dataset.subset(side).photos) for side in SPLITS], [70, 15, 15], atol=3)
    train, validation, test = (side[2] for side in counts(dataset))
    assert (test, train >= 12, validation >= 1) == (10, True, True)


@pytest.mark.parametrize("others", [3, 200])
@pytest.mark.parametrize(
    ("rare", "expected"), [([9], [9, 0, 0]), ([9, 4], [9, 0, 4]), ([30, 12, 3], [30, 3, 12]), ([20] * 3, [20] * 3)]
)
def test_a_rare_class_goes_to_train_then_test_then_validation(rare, expected, others):
    groups = {place: (2, 20, boxes) for place, boxes in enumerate([*rare, *[0] * others])}
    assert [side[1] for side in counts(split(dataset_of(groups)))] == expected


group_tables = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 30), st.integers(0, 9)), min_size=4, max_size=30)


@given(group_tables, group_tables)
def test_splits_are_sound_stable_and_independent_of_order(first, second):
    start = dataset_of({"both": (1, 1, 1), **dict(enumerate(first))})
    before = split(start)
    assert split_fault(before) is None
    sides = {photo.sha256: photo.split for photo in before.photos}
    assert sides == {photo.sha256: photo.split for photo in split(replace(start, photos=start.photos[::-1])).photos}
    after = split(replace(start, photos=before.photos + dataset_of(dict(enumerate(second, 100))).photos))
    assert split_fault(after) is None
    assert after.photos[: len(before.photos)] == before.photos
    assert all(photo.split for photo in after.photos)


def test_the_seed_draws_another_split():
    dataset = dataset_of(dict.fromkeys(range(40), (1, 5)))
    assert groups_in(split(dataset), "test") != groups_in(split(dataset, seed=1), "test")


def test_too_few_groups_stay_unsplit_and_are_refused_with_the_remedy():
    dataset = split(dataset_of({"v1": (50, 99), "v2": (50, 99)}))
    assert not any(photo.split for photo in dataset.photos)
    with pytest.raises(InputError, match=r"2 labelled groups \(v1, v2\).*--group-by"):
        require_sound_split(dataset)


def test_unsound_splits_are_refused():
    dataset = split(dataset_of({place: (2, 9, int(place == 0)) for place in range(5)}))
    held_out = dataset.subset("test").photos[0]
    leaking = replace(dataset, photos=(*dataset.photos, replace(held_out, split="train")))
    with pytest.raises(InputError, match="leaks"):
        require_sound_split(leaking)
    with pytest.raises(InputError, match="No training photo shows b"):
        require_sound_split(replace(dataset, photos=dataset.photos[2:]))


@pytest.mark.parametrize(("stays", "retires"), [("train", "test"), ("train", "validation"), ("validation", "test")])
def test_when_groups_merge_the_held_out_members_retire(stays, retires):
    dataset = split(dataset_of(dict.fromkeys(range(20), (2, 9))))
    kept, merged = (min(groups_in(dataset, side)) for side in (stays, retires))
    photos = tuple(replace(photo, group=kept) if photo.group == merged else photo for photo in dataset.photos)
    after, messages = extend_split(replace(dataset, photos=photos), DataSettings())
    assert [(p.name, p.split) for p in after.photos if p.retired] == [(f"{merged}_{n}.jpg", None) for n in (0, 1)]
    assert "Retired 2 held-out photos" in messages[0]
    assert extend_split(after, DataSettings()) == (after, [])


def test_named_sides_hold_exactly_those_groups():
    dataset = split(dataset_of(SOY), test_groups=["110", "*226"])
    assert groups_in(dataset, "test") == {"110", "226"}
    assert groups_in(dataset, "validation") == {"220"}
    assert groups_in(split(dataset_of(SOY), validation_groups=["233"]), "validation") == {"233"}


def test_names_that_match_nothing_or_contradict_the_ledger_are_refused():
    with pytest.raises(InputError, match="names 999, but the groups are 015, 104"):
        split(dataset_of(SOY), test_groups=["999"])
    with pytest.raises(InputError, match="split --new"):
        split(split(dataset_of(SOY)), test_groups=["233"])


def test_a_class_that_only_named_test_groups_show_is_named():
    dataset = dataset_of({1: (5, 20, 0), 2: (5, 20, 0), 3: (5, 20, 0), 4: (5, 20, 9)})
    _, [message] = extend_split(dataset, DataSettings(split={"test_groups": ["4"]}))
    assert message.startswith("All boxes of b are in the groups that data.split holds out.")
