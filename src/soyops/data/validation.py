"""The expectations that a data set must meet before anything trains on it, run by Great Expectations."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from soyops.core.boxes import Boxes
from soyops.core.errors import InputError
from soyops.core.text import counted, some
from soyops.data.dataset import Dataset
from soyops.data.problems import Problem
from soyops.data.settings import DataSettings, OwnExpectation

if TYPE_CHECKING:
    from pandas import DataFrame


def validate_dataset(dataset: Dataset, settings: DataSettings) -> dict[str, Any]:
    """A record of every expectation. Raises InputError, naming the photos, if any fails."""
    record, problems = run_expectations(dataset, settings)
    if problems:
        listed = "\n".join(f"  {problem.message}" for problem in problems)
        raise InputError(
            f"The data fails {counted(len(problems), 'expectation')}:\n{listed}\nFix those labels and add them again, "
            "or change data.expectations in soyops.yaml."
        )
    return record


def run_expectations(
    dataset: Dataset, settings: DataSettings, built_in: bool = True
) -> tuple[dict[str, Any], list[Problem]]:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas("soyops")
    expectations = [*(_built_in() if built_in else ()), *((None, own) for own in settings.expectations)]
    results, problems = [], []
    for table_name, table in _tables(dataset).items():
        definition = source.add_dataframe_asset(table_name).add_batch_definition_whole_dataframe(table_name)
        batch = definition.get_batch({"dataframe": table})
        for meaning, expectation in expectations:
            if expectation.table != table_name:
                continue
            meaning = meaning or f"{expectation.type} {expectation.kwargs}"
            outcome = batch.validate(_build(expectation, table), result_format="SUMMARY")
            _require_it_ran(outcome, meaning)
            details = outcome.result or {}
            observed = details.get("observed_value")
            results.append(
                {
                    "meaning": meaning,
                    **expectation.model_dump(mode="json"),
                    "success": bool(outcome.success),
                    "unexpected_count": int(details.get("unexpected_count") or 0),
                    "observed_value": outcome.to_json_dict()["result"].get("observed_value"),
                }
            )
            if not outcome.success:
                rows = details.get("partial_unexpected_index_list") or []
                files = list(dict.fromkeys(table["photo"].iloc[rows]))
                found = f"{counted(details['unexpected_count'], 'row')}, in {some(files, 20)}" if rows else observed
                message = f"{meaning}: not so in the table of {table_name} ({'found ' * (not rows)}{found})"
                problems.append(Problem("failed expectation", files[0] if files else ".", message))
    record = {
        "success": not problems,
        "great_expectations": gx.__version__,
        "photos": len(dataset.photos),
        "boxes": int(dataset.box_counts().sum()),
        "expectations": results,
    }
    return record, problems


def _built_in() -> list[tuple[str | None, OwnExpectation]]:
    def expect(meaning: str, table: Any, kind: str, **kwargs: Any) -> tuple[str, OwnExpectation]:
        return meaning, OwnExpectation(table=table, type=f"expect_{kind}", kwargs=kwargs)

    between, in_set = "column_values_to_be_between", "column_values_to_be_in_set"
    # A range check passes on an empty table and on NaN, so rows and values are demanded first.
    return [
        expect("there are photos", "photos", "table_row_count_to_be_between", min_value=1),
        expect("there are boxes", "photos", "column_sum_to_be_between", column="boxes", min_value=1),
        expect("no photo is listed twice", "photos", "column_values_to_be_unique", column="sha256"),
        expect("every photo's file is there", "photos", in_set, column="file_exists", value_set=[True]),
        expect("every photo has a group", "photos", "column_values_to_not_be_null", column="group"),
        expect("every photo has pixels", "photos", between, column="megapixels", min_value=0, strict_min=True),
        expect("every box has a listed class", "boxes", "column_values_to_not_be_null", column="label"),
        expect("every corner is a number", "boxes", "column_values_to_not_be_null", column="overhang"),
        expect("every box has width", "boxes", between, column="width", min_value=0, strict_min=True),
        expect("every box has height", "boxes", between, column="height", min_value=0, strict_min=True),
        expect("every box is inside its photo", "boxes", between, column="overhang", max_value=0.01),
    ]


def _tables(dataset: Dataset) -> dict[str, DataFrame]:
    import pandas as pd

    photos = dataset.photos
    sizes = np.array([photo.size_wh for photo in photos], np.int64).reshape(-1, 2)
    photo_table = pd.DataFrame(
        {
            "photo": pd.Series([photo.name for photo in photos], dtype=object),
            "sha256": [photo.sha256 for photo in photos],
            "group": [photo.group or None for photo in photos],
            "split": [photo.split for photo in photos],
            "width": sizes[:, 0],
            "height": sizes[:, 1],
            "megapixels": sizes.prod(axis=1) / 1e6,
            "boxes": [int((~photo.boxes.ignore).sum()) for photo in photos],
            "file_exists": [photo.path.is_file() for photo in photos],
        }
    )
    boxes = Boxes.join([photo.boxes for photo in photos])
    owners = np.repeat(np.arange(len(photos)), [len(photo.boxes) for photo in photos])
    is_listed = (boxes.class_ids >= 0) & (boxes.class_ids < len(dataset.classes))
    width, height = boxes.sizes_wh.T
    with np.errstate(divide="ignore", invalid="ignore"):
        box_table = pd.DataFrame(
            {
                "photo": pd.Series(photo_table["photo"].to_numpy()[owners], dtype=object),
                "label": pd.Series(
                    np.array([*dataset.classes, None], object)[np.where(is_listed, boxes.class_ids, -1)], dtype=object
                ),
                **dict(zip(("x1", "y1", "x2", "y2"), boxes.xyxy.T, strict=True)),
                "width": width,
                "height": height,
                "area_share": boxes.areas / sizes.prod(axis=1)[owners],
                "aspect": np.maximum(width / height, height / width),
                "overhang": np.hstack([-boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - sizes[owners]]).max(axis=1).clip(0),
                "ignore": boxes.ignore,
            }
        )
    return {"photos": photo_table, "boxes": box_table}


def _build(expectation: OwnExpectation, table: DataFrame) -> Any:
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    where = f"The expectation {expectation.type} under data.expectations in soyops.yaml"
    for key in ("column", "column_A", "column_B"):
        if key in expectation.kwargs and str(expectation.kwargs[key]) not in table.columns:
            raise InputError(
                f"{where} names the column {expectation.kwargs[key]}. The table of {expectation.table} has "
                f"{', '.join(table.columns)}."
            )
    try:
        return ExpectationConfiguration(type=expectation.type, kwargs=dict(expectation.kwargs)).to_domain_obj()
    except Exception as error:  # Great Expectations raises many unrelated types here
        cause = " ".join(str(error).split())
        raise InputError(f"{where} is not valid ({cause}). Check its name and arguments.") from None


def _require_it_ran(outcome: Any, meaning: str) -> None:
    information = outcome.exception_info or {}
    for entry in [information] if "raised_exception" in information else information.values():
        if entry["raised_exception"]:
            raise InputError(
                f"The expectation {meaning} could not run ({entry['exception_message']}). Fix it in soyops.yaml."
            )
