import ast
import re

import cv2
import numpy as np
import pytest

import detect
from support.litert import litert_runner
from support.models import model_path, photo_path

SSD = "ssd_mobilenet_v1_coco_uint8"


def scene(left):
    """A 1080p NV12 frame with a portrait of 720x720 at (left, 200)."""
    picture = np.full((1080, 1920, 3), 90, np.uint8)
    portrait = cv2.resize(cv2.imread(str(photo_path("astronaut.png"))), (720, 720))
    picture[200:920, left : left + 720] = portrait
    i420 = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([i420[:1080], i420[1080:].reshape(2, -1).T.reshape(540, 1920)])


def box_by_opencv_and_litert(nv12):
    small = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), (300, 169))
    image = cv2.copyMakeBorder(small, 65, 66, 0, 0, cv2.BORDER_CONSTANT)
    run = litert_runner(model_path(SSD).read_bytes())
    boxes = next(iter(run({"normalized_input_image_tensor": image[None]}).values()))
    top, left, bottom, right = boxes[0, 0] * 300
    return np.array([left, top - 65, right, bottom - 65]) * 1920 / 300


def overlap(*boxes):
    """Intersection over union."""
    starts, ends = np.array(boxes)[:, :2], np.array(boxes)[:, 2:]
    common = np.maximum(ends.min(0) - starts.max(0), 0).prod()
    return common / ((ends - starts).prod(1).sum() - common)


@pytest.mark.parametrize(
    "backends",
    ["reference", pytest.param("opencl,reference", marks=[pytest.mark.opencl, pytest.mark.slow])],
)
def test_boxes_follow_a_person_through_1080p_frames(backends, tmp_path, capsys):
    places = 100, 1100, 600
    frames = [scene(left) for left in places]
    (tmp_path / "video").write_bytes(b"".join(frame.tobytes() for frame in frames))
    files = model_path(SSD), tmp_path / "video", "--labels", photo_path("coco_labels.txt")
    detect.main([*map(str, files), "--matrix", "bt601", "--backends", backends])
    printed = capsys.readouterr().out
    for number, (left, frame) in enumerate(zip(places, frames, strict=True)):
        box = ast.literal_eval(re.search(rf"frame {number}: .*% person (.*)", printed)[1])
        # Pixels that differ by one level can let a neighbouring anchor win.
        assert overlap(box, box_by_opencv_and_litert(frame)) > 0.8
        assert left - 50 < box[0] < box[2] < left + 770
        assert 150 < box[1] < box[3] < 970


def test_video_of_another_size_is_one_line(tmp_path):
    (tmp_path / "video").write_bytes(bytes(640 * 480 * 3 // 2))
    with pytest.raises(SystemExit, match="only 460800 bytes; is --size right"):
        detect.main([str(model_path(SSD)), str(tmp_path / "video"), "--backends", "reference"])
