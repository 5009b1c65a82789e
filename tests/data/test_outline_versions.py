"""Outlines in the stored data set, when photos are added again or corrected."""

import json
from dataclasses import replace

import pytest
from data.builders import coco_source, labelme, write

from soyops import InputError, Workspace
from soyops.core.outlines import Outlines
from soyops.data.dataset import Dataset
from soyops.data.merging import merge_labels
from soyops.data.sources import read_dataset
from soyops.data.store import StoredData, load_dataset, read_index, render_index
from soyops.reviews.gallery import GalleryFilter
from soyops.reviews.queue import Queue
from soyops.reviews.records import Decision, Labelled
from soyops.workflows.correct import reopen_photos
from soyops.workflows.label import save_labels
from soyops.workspace.context import Context

TRIANGLE, OTHER = [[20, 10], [60, 10], [20, 50]], [[20, 10], [60, 10], [60, 50]]
BOXES = [("pod", 20, 10, 60, 50), ("pod", 100, 20, 180, 90)]


def polygon_source(folder, stems):
    shapes = [("pod", "polygon", TRIANGLE), ("pod", "rectangle", [[100, 20], [180, 90]])]
    photos = {f"{stem}.jpg": seed for seed, stem in enumerate(stems)}
    return write(folder, photos | {f"{stem}.json": labelme(f"{stem}.jpg", *shapes) for stem in stems})


@pytest.fixture
def photo(tmp_path):
    return read_dataset(polygon_source(tmp_path / "one", "a")).photos[0]


def with_outlines(photo, *objects, by=None):
    return replace(photo, boxes=photo.boxes.replace(outlines=Outlines.of(objects) if objects else None), outlined_by=by)


def merged(known, new, restore=False, is_review=False):
    return merge_labels(known, new, ["pod"], restore=restore, is_review=is_review)


def test_only_a_set_with_outlines_is_stored_in_format_2(photo, tmp_path):
    for one, version in ((with_outlines(photo, [], []), 1), (replace(photo, outlined_by="sam"), 2)):
        index = render_index(StoredData(Dataset(("pod",), (one,)), {"pod": "pod"}))
        assert (json.loads(index.splitlines()[0])["format_version"], b"outline" in index) == (version, version == 2)
        (stored,) = read_index(write(tmp_path, {"index": index}) / "index", tmp_path).dataset().photos
        assert (stored.boxes, stored.outlined_by) == (one.boxes, one.outlined_by)


def test_a_source_of_boxes_leaves_the_outlines_of_the_boxes_that_it_does_not_change(photo):
    known, flat = replace(photo, outlined_by="sam"), with_outlines(photo)
    assert merged(known, flat) == (known, False, False, False)
    fewer = merged(known, replace(flat, boxes=flat.boxes[:1])).photo
    assert (fewer.boxes, fewer.outlined_by) == (photo.boxes[:1], "sam")


def test_peoples_outlines_replace_a_models_and_never_the_other_way(photo):
    proposed = with_outlines(photo, [OTHER], [], by="sam")
    drawn = merged(proposed, photo).photo
    assert (drawn.boxes, drawn.outlined_by) == (photo.boxes, None)
    assert merged(photo, proposed).photo == photo
    assert merged(proposed, replace(proposed, outlined_by=None)).photo == proposed  # as when exported and added again


def test_a_corrected_outline_is_not_undone_by_its_old_source(photo):
    corrected = merged(photo, with_outlines(photo, [OTHER], []), restore=True, is_review=True).photo
    assert merged(corrected, photo) == (corrected, False, False, True)
    assert merged(corrected, photo, restore=True).photo.boxes == photo.boxes


def test_a_flattened_photo_keeps_its_corrections_and_gains_the_other_outlines(photo):
    flat = with_outlines(photo)
    corrected = merged(flat, replace(flat, boxes=flat.boxes[:1]), restore=True, is_review=True).photo
    assert merged(corrected, photo).photo.boxes == photo.boxes[:1]


def test_a_flattened_source_gains_its_outlines_and_they_can_be_corrected(tmp_path):
    space, stems = Workspace.create(tmp_path / "workspace", quiet=True), "abcdef"
    space.data.add(coco_source(tmp_path / "flat", {f"{stem}.jpg": BOXES for stem in stems}))
    before = load_dataset(space.root / "data")
    space.data.add(polygon_source(tmp_path / "polygons", stems))
    after = load_dataset(space.root / "data")
    assert [one.split for one in after.photos] == [one.split for one in before.photos]
    assert (before.outline_counts().tolist(), after.outline_counts().tolist()) == ([0], [6])
    assert len(space.data.diff().photos_relabelled) == 6

    context = Context.open(space.root)
    service = reopen_photos(context, ["a.jpg"], ())
    queue = service.queue(key := service.summaries()[0].queue)
    details = service.details(service.gallery(key, GalleryFilter()).photos[0].review_id)
    first, second = details.detections
    assert (first.outline, second.outline) == ([TRIANGLE], None)
    assert Queue.find(queue.store, key).subject.format_version == 2
    with pytest.raises(InputError, match="lies elsewhere"):
        misplaced = second.model_copy(update={"outline": [TRIANGLE]})
        queue.decide(details.review_id, Decision(decision="correct", detections=[misplaced]))
    added = Labelled(label="pod", xyxy=[0, 60, 20, 80], outline=[[[-20, 60], [20, 60], [-20, 100]]], outlined_by="sam")
    boxes = [first.model_copy(update={"outline": [OTHER]}), second, added]
    queue.decide(details.review_id, Decision(decision="correct", detections=boxes))
    save_labels(context)
    saved = load_dataset(space.root / "data").photos[0]
    assert saved.boxes.outlines.as_lists(3) == [[OTHER], [], [[[0, 60], [20, 60], [0, 80]]]]
    assert saved.outlined_by == "sam"
