import pytest
from camera_frames import write_cameras

from mmrtad.errors import InputError
from mmrtad.evaluation.held_out import select_images
from mmrtad.labels.reading import read_labels
from mmrtad.labels.splits import with_split_of_0_2
from mmrtad.structures.metadata import ModelMetadata


def model(trained=(), validated=()):
    known = {image.fingerprint: "train" for image in trained}
    known |= {image.fingerprint: "val" for image in validated}
    return ModelMetadata(("animal",), 64, 0.3, 0.65, known_splits=known)


def paths(images):
    return {image.path for image in images}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    seeds = dict(old=range(5), new=range(5, 10))
    return [read_labels(write_cameras(root / n, {"all": s})) for n, s in seeds.items()]


def test_a_new_site_is_scored_whole_and_the_old_one_as_it_was_held_out(sites):
    old, new = sites
    metadata = model(old.images("train"), old.images("val"))
    assert len(select_images(new, metadata).images) == 30
    selection = select_images(old, metadata)
    assert paths(selection.images) == paths(old.images("val"))
    assert f"{len(old.images('train'))} pictures are not scored" in selection.notes[-1]


def test_the_rest_of_a_trained_burst_is_not_scored(sites):
    images = sites[0].images()
    scored = select_images(sites[0], model(images[:1])).images
    assert paths(scored) == paths(i for i in images if i.sequence != images[0].sequence)
    with pytest.raises(InputError, match="trained on all"):
        select_images(sites[0], model(images))
    assert len(select_images(sites[0], model(images), "all").images) == 30


def test_a_file_named_val_that_was_trained_on_is_scored_where_it_was_not(tmp_path):
    labels = read_labels(write_cameras(tmp_path, {"val": range(3)}))
    images = labels.images()
    assert select_images(labels, model(images[:12], images[12:])).images == images[12:]


def test_a_model_without_a_record_gets_the_split_that_its_version_made(sites):
    expected = with_split_of_0_2(sites[0]).images("val")
    assert paths(select_images(sites[0], model()).images) == paths(expected)
