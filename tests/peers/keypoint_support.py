"""Generated COCO keypoint sets."""

import json
import math

import numpy as np
from PIL import Image, ImageDraw

PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
PERSON = ["nose", *(f"{side}_{part}" for part in PARTS for side in ("left", "right"))]


def write_coco(file, types, images):
    """`images` has (picture, annotations) for each. The ids are sparse, and rise."""
    file.parent.mkdir(parents=True, exist_ok=True)
    coco = {"info": {}, "images": [], "annotations": []}
    coco["categories"] = [{"id": 4, "name": "thing", "keypoints": types, "skeleton": [[1, 2]]}]
    for index, (picture, annotations) in enumerate(images):
        image_id, name = 7 * index + 3, f"{file.stem}-{index}.png"
        picture.save(file.parent / name, compress_level=1)
        coco["images"].append(
            {"id": image_id, "file_name": name, "width": picture.width, "height": picture.height}
        )
        for annotation in annotations:
            labelled = sum(v > 0 for v in annotation["keypoints"][2::3])
            ids = {"id": len(coco["annotations"]) + 1, "image_id": image_id, "category_id": 4}
            coco["annotations"].append(ids | {"iscrowd": 0, "num_keypoints": labelled} | annotation)
    file.write_text(json.dumps(coco))
    return file


def pins(random):
    """One to three sticks on noise, in different colours, from a white eye to a black one."""
    width, height = ((160, 120), (120, 160), (128, 128))[random.integers(3)]
    picture = Image.fromarray(random.integers(60, 140, (height, width, 3), dtype=np.uint8))
    draw = ImageDraw.Draw(picture)
    annotations, taken = [], []
    count = random.integers(1, 4)
    colours = list(random.permutation(["red", "yellow", "lime", "blue"]))
    while len(annotations) < count:
        head = random.uniform(8, (width - 8, height - 8))
        angle = random.uniform(0, 2 * math.pi)
        tail = head + random.uniform(30, 60) * np.array([math.cos(angle), math.sin(angle)])
        stick = np.linspace(head, tail, 12)
        is_inside = 8 < tail[0] < width - 8 and 8 < tail[1] < height - 8
        if not is_inside or any(np.linalg.norm(stick - point, axis=1).min() < 16 for point in taken):
            continue
        taken += list(stick)
        colour = colours.pop()
        draw.line([*head, *tail], fill=colour, width=5)
        for end, eye in ((head, "white"), (tail, "black")):
            draw.ellipse([*(end - 7), *(end + 6)], fill=eye, outline=colour, width=4)
        corner, size = np.minimum(head, tail) - 7, abs(head - tail) + 14
        annotations.append({"keypoints": [*head, 2, *tail, 2], "bbox": [*corner, *size], "area": size.prod()})
    return picture, annotations


def write_pins(folder, train, val):
    random = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        write_coco(folder / f"{split}.json", ["head", "tail"], [pins(random) for _ in range(count)])
    return folder
