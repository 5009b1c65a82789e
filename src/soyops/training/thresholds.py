"""What a bundle takes from validation: thresholds, which boxes to fit to outlines, and what is usual for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from soyops.core.boxes import Boxes, above_thresholds
from soyops.core.images import decode_image
from soyops.core.threads import map_in_threads
from soyops.data.dataset import Dataset, Photo
from soyops.evaluation.matching import Matcher
from soyops.evaluation.precision import choose_thresholds, precision_curves
from soyops.inference.adaptation import fitted
from soyops.inference.count_errors import HeldOutCounts
from soyops.inference.drift import Reference, measure_photo, observe
from soyops.inference.masks import fitted_to_outlines
from soyops.inference.processing import EVALUATION_MIN_SCORE, MaskingRuntime, Processing, Runtime, detect

_REFERENCE_PHOTOS = 128


class Calibration(NamedTuple):
    thresholds: dict[str, float]
    reference: Reference
    held_out_counts: HeldOutCounts | None


def count_held_out(
    photos: Sequence[Photo], found: Sequence[Boxes], thresholds: Sequence[float]
) -> HeldOutCounts | None:
    """`found` may go below the thresholds."""
    counted = [above_thresholds(boxes, np.array(thresholds)) for boxes in found]
    labelled, groups = [photo.boxes for photo in photos], [photo.group for photo in photos]
    return HeldOutCounts.of(counted, labelled, groups, len(thresholds))


def with_fitted_classes(dataset: Dataset, runtime: MaskingRuntime, processing: Processing) -> Processing:
    """Boxes are fitted to outlines for the classes whose AP50-95 on validation gains by it."""
    if not processing.outlines:
        return processing
    photos, class_ids = dataset.subset("validation").photos, range(len(dataset.classes))

    def find(photo: Photo) -> Boxes:
        return detect(decode_image(photo.path, processing.image_size), runtime, processing, EVALUATION_MIN_SCORE)

    plain, truths = list(map_in_threads(find, photos)), [photo.boxes for photo in photos]
    before, after = (
        precision_curves(Matcher(truths, found), len(class_ids)).mean(axis=(1, 2))
        for found in (plain, [fitted_to_outlines(boxes, class_ids) for boxes in plain])
    )
    return processing.model_copy(update={"fitted_classes": tuple(np.flatnonzero(after > before).tolist())})


def calibrate(dataset: Dataset, runtime: Runtime, processing: Processing) -> Calibration:
    """Thresholds come from validation alone. The drift reference also takes in a sample of the training photos."""
    class_count, validation = len(dataset.classes), dataset.subset("validation").photos

    def seen(photo: Photo) -> tuple[dict[str, float], Boxes]:
        image = fitted(decode_image(photo.path, processing.image_size), processing.image_size)
        return measure_photo(image.pixels, image.valid), detect(image, runtime, processing, EVALUATION_MIN_SCORE)

    # Hashes stand in for a shuffle.
    sample = sorted((*dataset.subset("train").photos, *validation), key=lambda photo: photo.sha256)[:_REFERENCE_PHOTOS]
    photos = {photo.sha256: photo for photo in (*validation, *sample)}
    looks = dict(zip(photos, map_in_threads(seen, photos.values()), strict=True))
    found = [looks[photo.sha256][1] for photo in validation]
    thresholds = choose_thresholds([photo.boxes for photo in validation], found, class_count)
    observations = [
        observe(measures, above_thresholds(boxes, np.array(thresholds)), photo.size_wh, class_count)
        for photo in sample
        for measures, boxes in [looks[photo.sha256]]
    ]
    reference = Reference.of(observations, [photo.group for photo in sample])
    held_out = count_held_out(validation, found, thresholds)
    return Calibration(dict(zip(dataset.classes, thresholds, strict=True)), reference, held_out)
