import pytest
from label_files import save_image

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("export.zip", "PK", "unpack it"),
        ("a.json", '{"version": "5", "shapes": [], "imagePath": "a.jpg"}', "LabelMe"),
        ("annotations.xml", "<annotations><image/></annotations>", "CVAT"),
        ("project.json", '[{"annotations": [{"result": []}], "data": {}}]', "Label Studio"),
        ("found.json", '[{"image_id": 1, "score": 0.5}]', "COCO's results format"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, message):
    save_image(tmp_path / "a.jpg")
    (tmp_path / name).write_text(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            read_labels(path)


def test_folders_without_boxes_or_without_class_names(tmp_path):
    for species in ("deer", "fox"):
        save_image(tmp_path / species / "1.jpg")
    with pytest.raises(InputError, match=r"folders \(deer, fox\).* run `mmrtad detect photo"):
        read_labels(tmp_path)
    (tmp_path / "fox/1.txt").write_text("0 .5 .5 .1 .1")
    with pytest.raises(InputError, match="YOLO label files, but no"):
        read_labels(tmp_path)
