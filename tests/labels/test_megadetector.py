import json

import pytest
from label_files import boxes_by_file, problem, save_image, write_table

from mmrtad.errors import InputError
from mmrtad.labels.formats.megadetector import read_megadetector
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import Renaming
from mmrtad.labels.reading import read_labels

BOX = [0.25, 0.5, 0.5, 0.25]
FOUND = {
    "gnu/1.jpg": [("1", 0.9), ("1", 0.3), ("1", 0.05), ("2", 0.9)],
    "gnu/2.jpg": [("1", 0.3)],
    "zebra/1.jpg": [("1", 0.8)],
    "empty/3.jpg": [("1", 0.1)],
    "empty/4.jpg": [("1", 0.95)],
}
ROWS = [(name, name.partition("/")[0]) for name in FOUND]


def write_results(root, found=FOUND, **more):
    """Each box is a category, a confidence, and any classifications."""
    images = [
        {
            "file": name.replace("/", "\\"),
            "detections": [
                {"category": c, "conf": p, "bbox": BOX, "classifications": species}
                for c, p, *species in boxes
            ],
        }
        for name, boxes in found.items()
    ]
    for name in found:
        save_image(root / name)
    content = {"images": images, "detection_categories": {"1": "animal", "2": "person"}}
    (root / "md.json").write_text(json.dumps(content | more))
    return root / "md.json"


def assert_expected(labels):
    by_name = {"/".join(p.path.replace("\\", "/").split("/")[-2:]): p for p in labels.images()}
    assert by_name.keys() == {"gnu/1.jpg", "zebra/1.jpg", "empty/3.jpg", "empty/4.jpg"}
    assert not len(by_name["empty/4.jpg"].boxes)
    assert labels.classes == ["gnu", "zebra"]
    assert by_name["gnu/1.jpg"].boxes.tolist() == [[20, 30, 60, 45]] * 2
    assert by_name["gnu/1.jpg"].ignored.tolist() == [False, True]
    assert by_name["zebra/1.jpg"].labels.tolist() == [1]
    assert problem(labels, "without a box").count == problem(labels, "tagged empty").count == 1
    assert "model-labelled" in labels.notes[0]


def test_species_from_folders(tmp_path):
    assert_expected(read_labels(write_results(tmp_path)))
    assert_expected(read_labels(tmp_path))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,species", "{file},{species}"),
        (
            "\ufeffsep=;\r\nSurvey 2026;\r\n\r\nCommon Name;File Name\r",
            " {species} ;D:\\cards\\{file}\r\n;\r",
        ),
        ("File\tRelativePath\tSpecies", '"{name}"\t{species}\t{species}'),
    ],
)
def test_species_from_tables_as_people_save_them(tmp_path, header, row):
    lines = [
        row.format(file=file, name=file.partition("/")[2], species=species)
        for file, species in ROWS
    ]
    (tmp_path / "tags.csv").write_bytes("\n".join([header, *lines]).encode())
    assert_expected(
        read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,species\n1.jpg,gnu\n", "give each file's folder"),
        (b"a,b\n1.jpg,gnu\n", "no header row"),
        (b'file,species\ngnu/1.jpg,"gnu\nzebra/1.jpg,zebra\n', "Row 2 .* not valid CSV"),
        (b"file,species\ngnu/1.jpg,gnu, blue\n", "more cells"),
        (b"file,species\nother.jpg,gnu\n", "No file"),
    ],
)
def test_ambiguous_table_says_why(tmp_path, content, message):
    (tmp_path / "tags.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))


def test_two_species_in_one_picture_are_not_guessed_at(tmp_path):
    (tmp_path / "tags.csv").write_text(
        "file,species\ngnu/1.jpg,gnu\ngnu/1.jpg,zebra\nzebra/1.jpg,zebra\n"
    )
    labels = read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))
    assert labels.classes == ["zebra"] and problem(labels, "several species").count == 1


def test_camera_folders_are_not_species(tmp_path):
    with pytest.raises(InputError, match="--species"):
        read_labels(write_results(tmp_path, {"DCIM/100RECNX/1.jpg": [("1", 0.9)]}))


def test_table_beside_the_results_is_used_unasked(tmp_path):
    (tmp_path / "cameras.csv").write_text("camera,latitude\nA,1.5\n")
    assert_expected(read_labels(write_results(tmp_path)))
    (tmp_path / "tags.csv").write_text("file,species\ngnu/1.jpg,wildebeest\n")
    labels = read_labels(tmp_path)
    assert labels.classes == ["wildebeest"] and "tags.csv" in labels.notes[0]


def test_unknown_is_not_a_species(tmp_path):
    labels = read_labels(write_results(tmp_path, FOUND | {"Unknown/5.jpg": [("1", 0.9)]}))
    assert_expected(labels)


SURE = [("1", 0.9)]
SITES = dict.fromkeys(["north/1.jpg", "north/2.jpg", "south/3.jpg"], SURE)
SITE_TAGS = [("north/1.jpg", "rådjur"), ("north/2.jpg", "fox"), ("south/3.jpg", "fox")]
TAGGED = {file: [species] for file, species in SITE_TAGS}


def read(root, found=SITES, content=None, **options):
    labels = read_labels(write_results(root, found, **content or {}), LabelOptions(**options))
    return labels, boxes_by_file(labels, root)


@pytest.mark.parametrize(
    ("name", "header", "encoding"),
    [
        ("a.csv", ("File", "Species name"), "utf-8"),
        ("a.CSV", ("image_file", "Species1"), "cp1252"),
        ("a.tsv", ("RelativePath", "SPECIES"), "utf-16"),
        ("a.xlsx", ("Photo", "Common name"), None),
    ],
)
def test_table_beside_the_results_however_it_is_saved(tmp_path, name, header, encoding):
    write_table(tmp_path / name, [("Survey",), (), header, (), *SITE_TAGS], encoding)
    assert read(tmp_path)[1] == TAGGED


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (("file", "Tierart"), {"species_column": "tierart"}),
        (("Datei", "Tierart"), {"file_column": "Datei", "species_column": "Tierart"}),
    ],
)
def test_unknown_headers_are_refused_with_the_flag_that_names_them(tmp_path, header, options):
    write_table(tmp_path / "a.csv", [header, *SITE_TAGS])
    with pytest.raises(InputError, match=r"a\.csv .*--species-column"):
        read(tmp_path)
    assert read(tmp_path, **options)[1] == TAGGED
    assert read(tmp_path, species_level=1)[0].classes == ["north", "south"]
    with pytest.raises(InputError, match="`Art` column"):
        read(tmp_path, species=tmp_path / "a.csv", **options | {"species_column": "Art"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("md.csv", b"file,category,conf\ngnu/1.jpg,1,0.9\n"),
        ("md.csv", b"file,category\ngnu/1.jpg,1\n"),
        ("r.csv", b"file,status,species,confidence,x,y\ngnu/1.jpg,animal,fox,1,5,5\n"),
        ("r.csv", b"file;species;score\ngnu/1.jpg;fox;0,83\n"),
        ("list.csv", b"file,split,station,burst\ngnu/1.jpg,val,north,gnu/1.jpg\n"),
        ("exif.csv", b"file,DateTime,ISO\ngnu/1.jpg,2024-01-01 10:00:00,400\n"),
        ("sites.csv", b"site;habitat\nA;for\xeat\n"),
        ("budget.xlsx", b"damaged"),
        ("~$tags.xlsx", b"lock"),
        ("settings.json", b"{ // not JSON"),
        ("notes.yaml", b"a: ["),
        ("camera.xml", b"<settings>"),
    ],
)
def test_other_files_are_no_tags_and_block_nothing(tmp_path, name, content):
    write_results(tmp_path)
    (tmp_path / name).write_bytes(content)
    assert_expected(read_labels(tmp_path))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tags.xlsx", b"damaged"),
        ("tags.xls", b"damaged"),
        ("tags.csv", b""),
        ("tags.csv", b"file,count\nnorth/1.jpg,2"),
        ("a.csv", b"file,species\n"),
    ],
)
def test_tags_that_cannot_be_read_do_not_give_way_to_folders(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path)


@pytest.mark.parametrize(
    ("tags", "outcome"),
    [
        (("deer, fox", ""), "several species"),
        (("deer and fox", ""), "several species"),
        (("deer", "fox"), "several species"),
        (("deer?", ""), "unknown"),
        (("deer", "Unidentified"), "unknown"),
        (("#N/A", ""), "without labels"),
        (("False trigger", ""), []),
        (("no_animal", "NA"), []),
        (("deer", "none"), ["deer"]),
        (("deer", "N/A"), ["deer"]),
        (("black and white colobus", ""), ["black and white colobus"]),
        (("deer (roe, young)", ""), ["deer (roe, young)"]),
    ],
)
def test_tag_values(tmp_path, tags, outcome):
    rows = [("file", "species", "species2"), ("north/1.jpg", *tags), *SITE_TAGS[1:]]
    write_table(tmp_path / "a.csv", rows)
    labels, boxes = read(tmp_path)
    if isinstance(outcome, str):
        assert "north/1.jpg" not in boxes and problem(labels, outcome).count == 1
    else:
        assert boxes["north/1.jpg"] == outcome


def test_tags_are_renamed_before_they_are_understood(tmp_path):
    tags = ["deer, roe", "wind", "vixen; fox"]
    write_table(tmp_path / "a.csv", [("file", "species"), *zip(SITES, tags, strict=True)])
    _, boxes = read(tmp_path, rename=["deer, roe=roe deer", "Wind=empty", "vixen=fox"])
    assert boxes == {"north/1.jpg": ["roe deer"], "north/2.jpg": [], "south/3.jpg": ["fox"]}


def test_table_gives_station_time_and_empty_frames(tmp_path):
    rows = [
        ("Folder", "File", "Species", "Empty", "Site", "Date", "Time"),
        ("north", "1", "fox", "false", "ST01", "25/01/2024", "17:05:09"),
        ("north", "2", "", "TRUE", "st01 ", "01/02/2024", "5:05 AM"),
    ]
    write_table(tmp_path / "a.csv", rows)
    path = write_results(tmp_path, SITES)
    raw = read_megadetector(path, json.loads(path.read_text()), LabelOptions(), Renaming())
    assert [(entry.location, entry.time) for entry in raw.entries] == [
        ("ST01", "2024-01-25 17:05:09"),
        ("ST01", "2024-02-01 05:05:00"),
    ]


@pytest.mark.parametrize(
    ("folders", "level"),
    [
        (["deer/ST01", "fox/ST01", "fox/ST02"], None),
        (["ST01/deer", "ST01/fox", "ST02/fox"], None),
        (["deer/ST01", "ST01/fox", "fox/ST01"], None),
        (["cards/StationA/deer", "cards/StationA/fox", "cards/StationB/fox"], None),
        (["deer/north", "fox/north", "fox/south", "empty/south"], None),
        (["deer/north", "fox/north", "fox/south"], 2),
        (["north/deer", "north/fox", "south/fox"], 1),
        (["deer/ST01", "fox/ST02", "fox/ST03"], 2),
    ],
)
def test_species_level_is_named_unless_only_one_can_be_meant(tmp_path, folders, level):
    found = {f"{folder}/{i}.jpg": SURE for i, folder in enumerate(folders)}
    if level:
        with pytest.raises(InputError, match="--species-level"):
            read(tmp_path, found)
    _, boxes = read(tmp_path, found, species_level=level)
    assert [boxes[file] for file in found][:3] == [["deer"], ["fox"], ["fox"]]


@pytest.mark.parametrize(
    "folders", [("ST01", "ST02"), ("Ridge/DCIM/100RECNX", "Lake/DCIM/100RECNX")]
)
def test_stations_are_not_species(tmp_path, folders):
    with pytest.raises(InputError, match="--species-level"):
        read(tmp_path, {f"{folder}/1.jpg": SURE for folder in folders})


def test_species_from_classifications(tmp_path):
    found = {
        "ST01/1.jpg": [("1", 0.9, ["2", 0.1], ["1", 0.8]), ("1", 0.9, ["2", 0.4])],
        "ST01/2.jpg": [("1", 0.9, ["2", 0.9]), ("7", 0.9)],
        "ST01/3.jpg": [("1", 0.9, ["3", 0.9])],
        "ST01/4.jpg": [("1", 0.3, ["1", 0.9])],
        "ST01/5.jpg": [],
    }
    names = {"1": "deer", "2": "fox", "3": "cervidae family"}
    labels, boxes = read(tmp_path, found, {"classification_categories": names})
    assert boxes == {"ST01/1.jpg": ["deer", None], "ST01/2.jpg": ["fox", None], "ST01/5.jpg": []}
    assert "model-labelled species" in labels.notes[0]
    assert problem(labels, "unknown species").count == 2


def test_species_as_detection_categories_yield_to_a_persons_tags(tmp_path):
    content = {"detection_categories": {"1": "badger", "2": "person"}}
    assert read(tmp_path, content=content)[1] == {file: ["badger"] for file in SITES}
    write_table(tmp_path / "a.csv", [("file", "species"), *SITE_TAGS])
    assert read(tmp_path, content=content)[1] == TAGGED


def test_a_category_that_no_box_has_does_not_displace_the_folders(tmp_path):
    categories = {"1": "animal", "2": "person", "4": "group"}
    assert_expected(read_labels(write_results(tmp_path, detection_categories=categories)))


def test_speciesnets_own_output(tmp_path):
    box = [{"category": "1", "label": "animal", "conf": 0.9, "bbox": BOX}]
    fox, blank = "a1;mammalia;carnivora;canidae;vulpes;vulpes;red fox", "b2;;;;;;blank"
    cases = [(fox, box), (blank, []), (fox, []), (blank, box), (fox, box)]
    predictions = [
        {"filepath": f"/old/{i}.jpg", "prediction": name, "prediction_score": 0.9, "detections": d}
        for i, (name, d) in enumerate(cases)
    ]
    for i in range(len(cases)):
        save_image(tmp_path / f"{i}.jpg")
    (tmp_path / "out.json").write_text(json.dumps({"predictions": predictions}))
    boxes = boxes_by_file(read_labels(tmp_path), tmp_path)
    assert boxes == {"0.jpg": ["red fox"], "1.jpg": [], "4.jpg": ["red fox"]}


def test_the_files_own_thresholds_decide(tmp_path):
    stated = {"typical_detection_threshold": 0.3, "conservative_detection_threshold": 0.1}
    found = {"gnu/1.jpg": [("1", 0.3), ("1", 0.15), ("1", 0.05)]}
    _, boxes = read(tmp_path, found, {"info": {"detector_metadata": stated}})
    assert boxes == {"gnu/1.jpg": ["gnu", None]}


def test_a_box_that_the_tag_does_not_explain_is_not_background(tmp_path):
    both = [("2", 0.9), ("1", 0.9)]
    _, boxes = read(tmp_path, {"human/1.jpg": both, "dog/2.jpg": both})
    assert boxes == {"human/1.jpg": ["human", None], "dog/2.jpg": ["dog", None]}


def test_a_person_is_known_of_though_the_box_is_not_kept(tmp_path):
    labels, _ = read(tmp_path, FOUND)
    assert [image.path for image in labels.images() if image.has_person] == [
        str(tmp_path / "gnu/1.jpg")
    ]


def test_a_models_empty_does_not_overrule_a_confident_box(tmp_path):
    rows = [("north/1.jpg", "blank", 0.7), ("north/2.jpg", "fox", 0.9)]
    table = write_table(tmp_path / "a.csv", [("file", "species", "score"), *rows])
    labels, boxes = read(tmp_path, species=table)
    assert boxes == {"north/2.jpg": ["fox"]} and "model-labelled species" in labels.notes[0]
