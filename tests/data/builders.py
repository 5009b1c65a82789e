"""Small sources, written the way that each tool writes them."""

import json

import numpy as np
from PIL import Image

from soyops.data.inspection import Inspector
from soyops.data.settings import DataSettings
from soyops.data.sources import open_source, read_dataset

SIZE_WH = (200, 100)
# What every format's example says about a.jpg and b.jpg.
TRUTH = {
    "a": [("pod", 20, 10, 60, 50), ("weed", 100, 20, 180, 90)],
    "b": [("weed", 10, 30, 50, 70)],
}


def picture(seed, size_wh=SIZE_WH):
    """Smooth random colours, unlike those of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size_wh, Image.Resampling.BICUBIC)


def write(folder, files):
    """Writes text, bytes, JSON, an image, or for a whole number the picture of that seed."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | Image.Image):
            (picture(content) if isinstance(content, int) else content).save(path, quality=92)
        elif isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            path.write_text(json.dumps(content))
    return folder


def coco(boxes_by_file, size_wh=SIZE_WH):
    names = sorted({box[0] for boxes in boxes_by_file.values() for box in boxes})
    images, annotations = [], []
    for image_id, (file, boxes) in enumerate(boxes_by_file.items(), 1):
        images.append({"id": image_id, "file_name": file, "width": size_wh[0], "height": size_wh[1]})
        for name, x1, y1, x2, y2, *crowd in boxes:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": names.index(name) + 1}
            annotations.append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": len(crowd)})
    categories = [{"id": place, "name": name} for place, name in enumerate(names, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def coco_source(folder, boxes_by_file, first_seed=0):
    photos = {file: seed for seed, file in enumerate(boxes_by_file, first_seed)}
    return write(folder, {**photos, "annotations.json": coco(boxes_by_file)})


def voc(boxes, filename="", size_wh=SIZE_WH):
    objects = "".join(
        f"<object><name>{name}</name><difficult>{len(difficult)}</difficult><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2, *difficult in boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size_wh)
    return f"<annotation><filename>{filename}</filename>{size}\n{objects}</annotation>"


def boxes_of(dataset):
    """By each photo's stem, as TRUTH is."""
    return {
        photo.name.rpartition("/")[2].rpartition(".")[0]: [
            (dataset.classes[class_id], *np.round(corners, 2).tolist(), *["ignore"] * ignore)
            for corners, class_id, ignore in zip(
                photo.boxes.xyxy, photo.boxes.class_ids, photo.boxes.ignore.tolist(), strict=True
            )
        ]
        for photo in dataset.photos
    }


def read(source, **settings):
    return boxes_of(read_dataset(source, DataSettings(**settings)))


def reading_of(source, **settings):
    with open_source(source, DataSettings(**settings), Inspector()) as reading:
        return reading


def problems_of(source, **settings):
    return [(problem.kind, problem.file, problem.line) for problem in reading_of(source, **settings).problems]


YOLO = {
    "images/a.jpg": 1,
    "images/b.jpg": 2,
    "labels/a.txt": "0 0.2 0.3 0.2 0.4\n1 0.7 0.55 0.4 0.7\n",
    "labels/b.txt": "1 0.15 0.5 0.2 0.4\n",
    "data.yaml": "path: /gone/datasets\ntrain: images\nnames: [pod, weed]\n",
}
PHOTOS = {"a.jpg": 1, "b.jpg": 2}
COCO = coco({f"{stem}.jpg": boxes for stem, boxes in TRUTH.items()})
CSV = "filename,class,xmin,ymin,xmax,ymax\na.jpg,pod,20,10,60,50\na.jpg,weed,100,20,180,90\nb.jpg,weed,10,30,50,70\n"
CVAT = """<annotations><version>1.1</version>
<image id="0" name="a.jpg" width="200" height="100">
  <box label="pod" xtl="20.00" ytl="10.00" xbr="60.00" ybr="50.00" occluded="0"/>
  <polygon label="weed" points="100,20;180,40;150,90"/><tag label="sunny"/>
</image>
<image id="1" name="b.jpg" width="200" height="100"><ellipse label="weed" cx="30" cy="50" rx="20" ry="20"/></image>
</annotations>"""


def labelme(file, *shapes):
    listed = [{"label": name, "shape_type": kind, "points": points, "group_id": None} for name, kind, points in shapes]
    return {"shapes": listed, "imagePath": file, "imageData": None, "imageWidth": 200, "imageHeight": 100}


def studio_region(name, x, y, width, height, rotation=0):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": rotation, "rectanglelabels": [name]}
    return {"type": "rectanglelabels", "original_width": 200, "original_height": 100, "value": value}


def via_region(name, /, **shape):
    return {"shape_attributes": shape, "region_attributes": {"species": name, "quality": "good"}}


_STUDIO = {
    "/data/upload/3/8f3a9c2b-a.jpg": [studio_region("pod", 10, 10, 20, 40), studio_region("weed", 50, 20, 40, 70)],
    "/data/local-files/?d=field%201/b.jpg": [studio_region("weed", 5, 30, 20, 40)],
}
_VIA = {
    "a.jpg123": {
        "filename": "a.jpg",
        "regions": [
            via_region("pod", name="rect", x=20, y=10, width=40, height=40),
            via_region({"weed": True}, name="polygon", all_points_x=[100, 180, 150], all_points_y=[20, 40, 90]),
        ],
    },
    "b.jpg456": {"filename": "b.jpg", "regions": {"0": via_region("weed", name="circle", cx=30, cy=50, r=20)}},
}
_VIA_CSV = "filename,file_size,region_shape_attributes,region_attributes\n" + "".join(
    '{}.jpg,1,"{{""name"":""rect"",""x"":{},""y"":{},""width"":{},""height"":{}}}","{{""kind"":""{}""}}"\n'.format(  # noqa: UP032
        stem, x1, y1, x2 - x1, y2 - y1, name
    )
    for stem, boxes in TRUTH.items()
    for name, x1, y1, x2, y2 in boxes
)
EXAMPLES = {
    "coco": {**PHOTOS, "_annotations.coco.json": COCO},
    "yolo": YOLO,
    "voc": {**PHOTOS, **{f"{stem}.xml": voc(boxes, f"{stem}.jpg") for stem, boxes in TRUTH.items()}},
    "createml": {
        **PHOTOS,
        "labels.json": [
            {
                "image": f"{stem}.jpg",
                "annotations": [
                    {
                        "label": name,
                        "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1},
                    }
                    for name, x1, y1, x2, y2 in boxes
                ],
            }
            for stem, boxes in TRUTH.items()
        ],
    },
    "labelme": {
        **PHOTOS,
        "a.json": labelme(
            "..\\old\\a.jpg",
            ("pod", "rectangle", [[60, 50], [20, 10]]),
            ("weed", "polygon", [[100, 20], [180, 40], [150, 90]]),
        ),
        "b.json": labelme("renamed.jpg", ("weed", "circle", [[30, 50], [42, 66]])),
    },
    "cvat": {"images/a.jpg": 1, "images/b.jpg": 2, "annotations.xml": CVAT},
    "label-studio": {
        **PHOTOS,
        "project.json": [
            {
                "data": {"image": address},
                "annotations": [{"result": regions}, {"result": [], "was_cancelled": True}],
                "predictions": [{"result": [studio_region("guess", 1, 1, 9, 9)]}],
            }
            for address, regions in _STUDIO.items()
        ],
    },
    "label-studio:min": {
        **PHOTOS,
        "project.json": [
            {
                "image": address,
                "label": [each["value"] | {"original_width": 200, "original_height": 100} for each in regions],
            }
            for address, regions in _STUDIO.items()
        ],
    },
    "via": {**PHOTOS, "via_region_data.json": _VIA},
    "via:project": {**PHOTOS, "via.json": {"_via_settings": {}, "_via_img_metadata": _VIA}},
    "via:csv": {**PHOTOS, "via.csv": _VIA_CSV},
    "csv": {**PHOTOS, "labels.csv": CSV},
}
