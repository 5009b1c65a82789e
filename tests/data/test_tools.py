"""What each labelling tool really writes is read right, or refused with the true cause."""

import json
from itertools import pairwise

import numpy as np
import pytest
from data.builders import (
    CSV,
    EXAMPLES,
    PHOTOS,
    TRUTH,
    YOLO,
    coco,
    coco_source,
    labelme,
    problems_of,
    read,
    reading_of,
    studio_region,
    voc,
    write,
)
from pycocotools import mask as coco_masks

from soyops.core.errors import InputError
from soyops.core.outlines import Outlines
from soyops.data.coco_scoring import read_scoring_pair
from soyops.data.formats.masks import from_coco_mask
from soyops.data.problems import Problem, list_problems

POD = TRUTH["a"][0]
RECT = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 40}
VIA_HEADER = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"


def refusal(source, **settings):
    with pytest.raises(InputError) as raised:
        read(source, **settings)
    return str(raised.value)


def rle(x1, y1, x2, y2):
    mask = np.zeros((100, 200), np.uint8, order="F")
    mask[y1:y2, x1:x2] = 1
    return {"size": [100, 200], "counts": coco_masks.encode(mask)["counts"].decode()}


def coco_of(*annotations):
    document = coco({"a.jpg": [POD]})
    document["annotations"] = [{"image_id": 1, "category_id": 1, **each} for each in annotations]
    return {"a.jpg": 1, "x.json": document}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def quoted(value):
    return '"' + (value if isinstance(value, str) else json.dumps(value)).replace('"', '""') + '"'


def test_the_box_around_a_mask_is_that_of_pycocotools():
    random = np.random.default_rng(0)
    for share in [0, 0.002, 0.01, 0.05, 0.9, 1] * 10:
        mask = np.asfortranarray(random.random((23, 41)) < share, np.uint8)
        encoded = coco_masks.encode(mask)
        x, y, width, height = coco_masks.toBbox(encoded)
        runs = np.diff([0, *np.flatnonzero(np.diff([0, *mask.ravel("F")])), mask.size]).tolist()
        for counts in (encoded["counts"].decode(), runs):
            corners, rings = from_coco_mask({"size": [23, 41], "counts": counts})
            assert corners == (x, y, x + width, y + height)
            assert (Outlines.of([rings]).masks([0, 0, 41, 23], (41, 23))[0] == mask).all()


CVAT_MASK = {"bbox": [20, 10, 40, 40], "segmentation": rle(*POD[1:]), "iscrowd": 1}
OTHER = {"bbox": [1, 1, 8, 8]}
SMALL = ("pod", 1, 1, 9, 9)


@pytest.mark.parametrize(
    ("annotations", "boxes"),
    [
        ([{"segmentation": rle(*POD[1:])}], [POD]),
        ([{"bbox": [0, 0, 0, 0], "segmentation": [[20, 10, 60, 10, 30, 50]]}], [POD]),
        ([{"bbox": [20, 10, 60, 50], "bbox_mode": 0}], [POD]),
        ([{"bbox": [30, 20, 40, 10], "segmentation": [], "attributes": {"rotation": 270}}], [("pod", 45, 5, 55, 45)]),
        ([CVAT_MASK | {"attributes": {"occluded": False, "rotation": 30}}, OTHER], [POD, SMALL]),
        ([CVAT_MASK], [POD]),
        ([CVAT_MASK, OTHER], [(*POD, "ignore"), SMALL]),
        ([CVAT_MASK | {"attributes": {"occluded": False, "is_crowd": True}}, OTHER], [(*POD, "ignore"), SMALL]),
        (
            [
                {"bbox": [20, 10, 9, 9], "segmentation": [[20, 10, 29, 10, 20, 19]], "attributes": {"group_id": 3}},
                {"bbox": [51, 41, 9, 9], "segmentation": [[60, 50, 51, 50, 60, 41]], "attributes": {"group_id": 3}},
            ],
            [POD],
        ),
    ],
)
def test_coco(tmp_path, annotations, boxes):
    assert read(write(tmp_path, coco_of(*annotations))) == {"a": boxes}


def test_cvat_brush_masks_are_scored_as_objects(tmp_path):
    write(tmp_path, coco_of(CVAT_MASK | {"attributes": {"occluded": False}}, OTHER | {"iscrowd": 1}) | {"p.json": []})
    assert read_scoring_pair(tmp_path / "x.json", tmp_path / "p.json").truths[0].ignore.tolist() == [False, True]


def test_cvat_subsets_with_the_same_names(tmp_path):
    images = ""
    for seed, subset in enumerate(["north", "south"]):
        labels = coco({"1.jpg": [(subset, 1, 2, 30, 40)]})
        write(tmp_path, {f"images/{subset}/1.jpg": seed, f"annotations/instances_{subset}.json": labels})
        images += (
            f'<image name="1.jpg" subset="{subset}"><box label="{subset}" xtl="1" ytl="2" xbr="30" ybr="40"/></image>'
        )
    write(tmp_path, {"annotations.xml": f"<annotations>{images}</annotations>"})
    for only in ("coco", "cvat"):
        found = reading_of(tmp_path, format=only).labelled
        named = [(photo.name, found.classes[photo.boxes.class_ids[0]]) for photo in found.photos]
        assert named == [("images/north/1.jpg", "north"), ("images/south/1.jpg", "south")]


def test_cvat_voc_rotation_and_masks(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    text = voc([("pod", 30, 20, 70, 30)]).replace("</object>", turn)
    write(tmp_path, {"JPEGImages/a.jpg": 1, "SegmentationClass/a.png": 2, "Annotations/a.xml": text})
    assert read(tmp_path, unlabelled="background") == {"a": [("pod", 45, 5, 55, 45)]}
    write(tmp_path, {"Annotations/a.xml": "<annotation><segmented>1</segmented></annotation>"})
    assert "only in mask images" in refusal(tmp_path)


def test_cvat_groups(tmp_path):
    box = '<box label="pod" xtl="{0}" ytl="1" xbr="{0}9" ybr="9" group_id="2"/>'
    text = f"""<annotations><image name="a.jpg">
      <polygon label="pod" points="20,10;30,10;30,20" group_id="1"/>
      <mask label="pod" left="50" top="40" width="10" height="10" group_id="1"/>
      <points label="tip" points="20,10" group_id="1"/>{box.format(1)}{box.format(2)}
    </image></annotations>"""
    boxes = [POD, ("pod", 1, 1, 19, 9), ("pod", 2, 1, 29, 9)]
    assert read(write(tmp_path, {"a.jpg": 1, "x.xml": text})) == {"a": boxes}


def test_cvat_tracks_of_a_project(tmp_path):
    track = '<track label="{0}" subset="{0}" task_id="{1}"><box frame="0" xtl="20" ytl="10" xbr="60" ybr="50"/></track>'
    text = f"<annotations>{track.format('dry', 1)}{track.format('wet', 2)}</annotations>"
    frames = {"images/dry/frame_000000.PNG": 1, "images/wet/frame_000000.PNG": 2}
    found = reading_of(write(tmp_path / "video", frames | {"annotations.xml": text})).labelled
    assert [found.classes[photo.boxes.class_ids[0]] for photo in found.photos] == ["dry", "wet"]
    assert "'CVAT for images'" in refusal(write(tmp_path / "named", PHOTOS | {"annotations.xml": text}))


def test_dota_rows_beside_a_class_list(tmp_path):
    assert "DOTA" in refusal(write(tmp_path, YOLO | {"labels/b.txt": "10 30 50 30 50 70 10 70 weed 0"}))


def test_yolo_rows_with_a_track_id(tmp_path):
    assert read(write(tmp_path, YOLO | {"labels/b.txt": "1 0.15 0.5 0.2 0.4 17\n"})) == TRUTH


def test_labelme_key_points_and_the_box_of_an_outline(tmp_path):
    outline, box = ("pod", "polygon", [[20, 10], [60, 10], [30, 50]]), ("pod", "rectangle", [[20, 10], [60, 50]])
    document = labelme("a.jpg", outline, box, ("tip", "point", [[20, 10]]), ("pod", "rectangle", [[1, 1], [9, 9]]))
    for shape in document["shapes"][:3]:
        shape["group_id"] = 1
    document["shapes"][3]["flags"] = {"iscrowd": True}
    assert read(write(tmp_path, {"a.jpg": 1, "a.json": document})) == {"a": [POD, (*SMALL, "ignore")]}


def via_json(*attributes):
    regions = [{"shape_attributes": RECT, "region_attributes": each} for each in attributes]
    return {"a.jpg1": {"filename": "a.jpg", "regions": regions}}


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ([{"pod": ""}, {}], ["pod", "pod"]),
        ([{"pod": ""}, {"weed": ""}], ["pod", "weed"]),
        ([{"pod": "1", "weed": ""}, {"pod": "", "weed": "yes"}], ["pod", "weed"]),
        ([{"pod": str(count)} for count in range(8)], ["pod"] * 8),
        ([{"seeds": "1"}, {"seeds": "2"}], ["1", "2"]),
        ([{"kind": "pod", "note": "torn", "spare": ""}], ["pod"]),
        ([{}, {}], ["object", "object"]),
        ([{"kind": "pod"}, {"kind": ""}], "box without class"),
        ([{"weed": "yes"}, {"weed": ""}], "box without class"),
        ([{"organ": "pod", "stage": "ripe"}], "ambiguous class"),
        ([{"pod": "", "quality": "good"}], "ambiguous class"),
        ([{"class_id": "1", "quality": "good"}], ["1"]),
    ],
)
def test_via_classes(tmp_path, attributes, names):
    write(tmp_path, {"a.jpg": 1, "x.json": via_json(*attributes)})
    if isinstance(names, str):
        assert problems_of(tmp_path) == [(names, "x.json", None)]
    else:
        assert [box[0] for box in read(tmp_path)["a"]] == names


def test_via_numbered_options_take_their_descriptions(tmp_path):
    declared = {"region": {"type": {"type": "radio", "options": {"1": "pod"}}}}
    project = {"_via_attributes": declared, "_via_img_metadata": via_json({"type": "1"})}
    assert read(write(tmp_path, {"a.jpg": 1, "x.json": project})) == {"a": [POD]}


VIA_ROW = f"a.jpg,9,{{}},1,0,{quoted(RECT)},{quoted({'pod': ''})}"
VIA_COCO = coco({"a.jpg": [POD], "b.jpg": [], "gone.jpg": []}) | {"info": {"description": "VGG Image Annotator"}}
VIA3 = {
    "attribute": {"1": {"aname": "organ", "options": {"0": "pod"}}},
    "file": {"1": {"fname": "a.jpg"}, "2": {"fname": "b.jpg"}},
    "view": {"1": {"fid_list": [1]}, "2": {"fid_list": [2]}},
    "metadata": {
        "1_x": {"vid": "1", "z": [], "xy": [9, 20, 30, 40, 10, 60, 30], "av": {"1": "0"}},
        "2_x": {"vid": "2", "z": [], "xy": [], "av": {}},
    },
}
VIA3_CSV = f"""# Exported using VGG Image Annotator
# ATTRIBUTE = {json.dumps(VIA3["attribute"])}
# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata
"1_x",{quoted(["a.jpg"])},0,"[]","[2,20,10,40,40]",{quoted({"1": "0"})}
"""
UNTOUCHED = {name: {"filename": name, "regions": []} for name in ("b.jpg", "gone.jpg")}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("x.json", via_json({"class": "pod"}) | UNTOUCHED),
        ("x.json", VIA_COCO),
        ("x.json", VIA3),
        ("x.csv", VIA3_CSV),
        ("x.csv", VIA3_CSV.replace("\n", "\r")),
        *(
            ("x.csv", f"{VIA_HEADER}{row}\nb.jpg,9,{{}},0,0,{{}},{{}}\ngone.jpg,9,{{}},0,0,{{}},{{}}\n")
            for row in (VIA_ROW, VIA_ROW.replace('""', '""""'), quoted(VIA_ROW))
        ),
    ],
)
def test_via_lists_photos_that_nobody_labelled(tmp_path, file, content):
    write(tmp_path, PHOTOS | {file: content})
    assert read(tmp_path) == {"a": [POD]}
    assert reading_of(tmp_path).unlabelled == ["b.jpg"]
    assert read(tmp_path, unlabelled="background") == {"a": [POD], "b": []}


def studio(*results, **more):
    return {"a.jpg": 1, "x.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": list(results), **more}]}]}


def brush(*boxes):
    """Label Studio's encoding: a header, then a block for each run of equal values."""
    mask = np.zeros((100, 200, 4), np.uint8)
    for x1, y1, x2, y2 in boxes:
        mask[y1:y2, x1:x2] = 255
    values = mask.ravel()
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1), values.size]
    bits = f"{values.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += "".join(f"111{end - start - 1:016b}{values[start]:08b}" for start, end in pairwise(edges))
    packed = np.packbits(np.array(list(bits), np.uint8)).tolist()
    return {"original_width": 200, "original_height": 100, "value": {"rle": packed, "brushlabels": ["pod"]}}


def test_label_studio_brushes(tmp_path):
    assert read(write(tmp_path, studio(brush(POD[1:])))) == {"a": [POD]}
    assert "2 separate patches" in refusal(write(tmp_path, studio(brush(POD[1:], (90, 10, 99, 20)))))


def test_label_studio_regions_without_a_box_are_never_background(tmp_path):
    bitmask = {"original_width": 200, "value": {"imageDataURL": "data:", "bitmasklabels": ["pod"]}}
    assert problems_of(write(tmp_path, studio(bitmask))) == [("shape without area", "x.json", None)]


def test_label_studio_annotations_that_disagree(tmp_path):
    files = studio(studio_region("pod", 10, 10, 20, 40))
    first, _ = files["x.json"][0]["annotations"] = [*files["x.json"][0]["annotations"], {"result": []}]
    assert "mark one as ground truth" in refusal(write(tmp_path, files))
    first["ground_truth"] = True
    assert read(write(tmp_path, files)) == {"a": [POD]}


def test_label_studio_csv(tmp_path):
    rows = [f"1,{task['image']},{quoted(task['label'])}" for task in EXAMPLES["label-studio:min"]["project.json"]]
    assert read(write(tmp_path, PHOTOS | {"x.csv": "\n".join(["annotation_id,image,label", *rows])})) == TRUTH


def test_deepforest_marks_a_photo_of_nothing_with_zeros(tmp_path):
    write(tmp_path, PHOTOS | {"c.jpg": 3, "x.csv": CSV + "c.jpg,pod,0.0,0.0,0.0,0.0\n"})
    assert (read(tmp_path), reading_of(tmp_path).warnings) == (TRUTH | {"c": []}, [])


BOX_FORMATS = {
    "xywh": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "xyxy": lambda *corners: list(corners),
    "cxcywh": lambda x1, y1, x2, y2: [(x1 + x2) / 400, (y1 + y2) / 200, (x2 - x1) / 200, (y2 - y1) / 100],
}
CARD = """---
dataset_info:
  features:
  - {name: weather, dtype: {class_label: {names: {'0': dry, '1': wet}}}}
  - name: objects
    sequence:
    - {name: category, dtype: {class_label: {names: {'0': pod, '1': weed}}}}
---
"""


@pytest.mark.parametrize("box_format", BOX_FORMATS)
@pytest.mark.parametrize("layout", ["lists", "objects", "csv"])
def test_hugging_face(tmp_path, box_format, layout):
    records = []
    for stem, boxes in TRUTH.items():
        each = [{"bbox": BOX_FORMATS[box_format](*box), "category": int(name == "weed")} for name, *box in boxes]
        lists = {key: [one[key] for one in each] for key in each[0]}
        records.append({"file_name": f"{stem}.jpg", "objects": each if layout == "objects" else lists})
    table = "file_name,objects\n" + "".join(f"{one['file_name']},{quoted(str(one['objects']))}\n" for one in records)
    metadata = {"metadata.csv": table} if layout == "csv" else {"metadata.jsonl": lines(*records)}
    write(tmp_path / "train", PHOTOS | metadata)
    assert read(write(tmp_path, {"README.md": CARD})) == TRUTH


def test_hugging_face_boxes_that_could_be_either_are_asked_about(tmp_path):
    objects = {"bbox": [[step, 10, 20 + step, 40] for step in range(10)], "label": ["pod"] * 10}
    write(tmp_path, {"a.jpg": 1, "metadata.jsonl": lines({"file_name": "a.jpg", "objects": objects})})
    assert "--box-format" in refusal(tmp_path)
    assert read(tmp_path, box_format="xyxy")["a"][9] == ("pod", 9, 10, 29, 40)
    write(tmp_path, {"metadata.jsonl": lines({"file_name": "a.jpg", "objects": objects | {"area": [600] * 10}})})
    assert read(tmp_path)["a"][9] == ("pod", 9, 10, 29, 40)


@pytest.mark.parametrize(
    "annotations",
    [
        {"boxes": [[1, 0.2, 0.3, 0.2, 0.4]]},
        {"segments": [[1, 0.1, 0.1, 0.3, 0.1, 0.2, 0.5]]},
        {"obb": [[1, 0.1, 0.1, 0.3, 0.1, 0.3, 0.5, 0.1, 0.5]]},
        {"pose": [[1, 0.2, 0.3, 0.2, 0.4, 0.2, 0.2, 2]]},
    ],
)
def test_ndjson(tmp_path, annotations):
    header = {"type": "dataset", "class_names": {"0": "weed", "1": "pod"}}
    labelled = {"type": "image", "file": "a.jpg", "split": "val", "annotations": annotations}
    write(tmp_path, {"x.ndjson": lines(header, labelled, {"type": "image", "file": "b.jpg"})})
    assert "downloads nothing" in refusal(tmp_path)
    assert read(write(tmp_path, PHOTOS) / "x.ndjson") == {"a": [POD]}
    assert reading_of(tmp_path).labelled.photos[0].split == "validation"


@pytest.mark.parametrize(
    ("file", "content", "remedy"),
    [
        ("counts.xls", b"\0", "save the sheet as CSV"),
        (".labels.json", coco({"a.jpg": [POD]}), "rename it without the dot"),
        ("x.csv", "bild,art,l,o,r,u\na.jpg,pod,20,10,60,50", "its header does not name"),
        ("x.json", {"items": []}, "export them as COCO"),
        ("x.parquet", b"PAR1", "metadata.jsonl"),
        ("a.txt", "pod 0 0 0 20 10 60 50 0 0 0 0 0 0 0", "export them as COCO"),
        ("_annotations.txt", "a.jpg 20,10,60,50,0", "export them as COCO"),
    ],
)
def test_what_is_passed_over_is_named(tmp_path, file, content, remedy):
    write(tmp_path, PHOTOS | {file: content})
    for message in (refusal(tmp_path), refusal(tmp_path, unlabelled="background")):
        assert f"Did not read {file}: " in message
        assert remedy in message
    assert read(write(tmp_path, EXAMPLES["voc"])) == TRUTH
    assert remedy in reading_of(tmp_path).warnings[0]


@pytest.mark.parametrize("row", ["pod,20,10,40,40,a.jpg,200,100", "a.jpg;20;10;60;50;pod"])
def test_the_header_that_a_refusal_offers_is_right(tmp_path, row):
    header = refusal(write(tmp_path, {"a.jpg": 1, "x.csv": row})).rpartition("first line: ")[2]
    assert read(write(tmp_path, {"x.csv": f"{header}\n{row}"})) == {"a": [POD]}


def test_a_stray_click_is_dropped_and_its_photo_kept(tmp_path):
    write(tmp_path, YOLO | {"labels/b.txt": YOLO["labels/b.txt"] + "0 0.5 0.5 0 0.1\n1 0.5 0.5 0 0"})
    assert (read(tmp_path), reading_of(tmp_path).without_area) == (TRUTH, 2)
    write(tmp_path, {"labels/b.txt": "0 0.5 0.5 0 0\n" * 9})
    assert "'pod' is drawn as a point" in refusal(tmp_path)


def test_pear_imports_as_published(real_photos):
    rows = [row.split() for path in real_photos.glob("pear/labels/*.txt") for row in path.read_text().splitlines()]
    flat = sum(float(row[3]) * float(row[4]) == 0 for row in rows)
    reading = reading_of(real_photos / "pear")
    assert (reading.problems, len(reading.labelled.photos), reading.without_area) == ([], 403, flat)
    assert reading.labelled.box_counts().sum() == len(rows) - flat


def photos_with(folder, counts):
    rows = [[("pod", 10 * place, 1, 10 * place + 9, 9) for place in range(count)] for count in counts]
    return coco_source(folder, {f"{place}.jpg": boxes for place, boxes in enumerate(rows)})


def test_many_empty_photos_in_a_dense_set_are_asked_about(tmp_path):
    photos_with(tmp_path, [0, 0, 0, 9, 12, 8, 15])
    message = refusal(tmp_path)
    assert all(word in message for word in ("0.jpg", "1.jpg", "2.jpg", "--empty background", "--empty skip"))
    assert sorted(read(tmp_path, empty="skip")) == sorted(read(tmp_path, skip_bad=True)) == ["3", "4", "5", "6"]
    assert len(read(tmp_path, empty="background")) == len(read(tmp_path, unlabelled="background")) == 7


@pytest.mark.parametrize(
    "counts", [[0] * 3 + [12] * 27, [0] * 6 + [1, 2, 3] * 2, [0, 0, 0, 1, 2, 2, 7, 9, 12, 15], [0] * 5]
)
def test_honest_background_photos_are_not_asked_about(tmp_path, counts):
    reading = reading_of(photos_with(tmp_path, counts))
    assert (reading.problems, len(reading.labelled.photos)) == ([], len(counts))


def test_repeats_fold_into_one_line_for_each_cause():
    repeats = [
        Problem("malformed label", "x.csv", f"row {line} of a{line}.jpg is cut.", line) for line in range(1, 9001)
    ]
    assert list_problems([*repeats, Problem("malformed label", "y.csv", "it is empty.")]).splitlines() == [
        "  x.csv:1: row 1 of a1.jpg is cut. (8,999 more like it, in x.csv:2, x.csv:3, x.csv:4, x.csv:5, x.csv:6 and "
        "8,994 more)",
        "  y.csv: it is empty.",
    ]
