"""Camtrap DP, the exchange standard for camera-trap data: its tables, and reading them."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from mmrtad.errors import InputError
from mmrtad.utils.formatting import as_text
from mmrtad.utils.tables import header_key, read_table

DESCRIPTOR = "datapackage.json"
STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
# The standard wants every column, in this order.
COLUMNS = {
    "deployments": """
        deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight
        cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType
        habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """
        mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype
        exifData favorite mediaComments""",
    "observations": """
        observationID deploymentID mediaID eventID eventStart eventEnd observationLevel
        observationType cameraSetupType scientificName count lifeStage sex behavior individualID
        individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY bboxWidth
        bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}
MISSING = ("", "NA", "NaN", "nan")
MODEL_BOX_TAG = "box:machine"  # a person named the species, but a model drew the box
_NEEDED = {
    "deployments": ("deploymentID",),
    "media": ("mediaID", "deploymentID", "filePath"),
    "observations": ("mediaID", "observationType"),
}


def is_package(content: Any) -> bool:
    """Whether parsed JSON describes a package with the standard's three tables."""
    resources = content.get("resources") if isinstance(content, dict) else None
    if not isinstance(resources, list):
        return False
    names = [resource.get("name") for resource in resources if isinstance(resource, dict)]
    return all(name in names for name in COLUMNS)


def path_in_package(folder: Path, name: str) -> Path | None:
    """The file that a package names, unless that is an address or lies outside its folder."""
    path = PureWindowsPath(name)  # which takes either slash
    if not name or "://" in name or path.anchor or ".." in path.parts:
        return None
    return folder.joinpath(*path.parts)


def read_rows(descriptor: Path, content: dict, resource: str) -> Iterator[dict[str, str]]:
    """The rows of one of a package's tables, each with all of the standard's columns."""
    stated = next(own for own in content["resources"] if own.get("name") == resource)["path"]
    for name in [stated] if isinstance(stated, str) else stated:
        if (path := path_in_package(descriptor.parent, name)) is None:
            raise InputError(
                f"{descriptor} has its {resource} at {name}; put that table in its folder, and"
                " name it there."
            )
        table = read_table(path, {column: (header_key(column),) for column in _NEEDED[resource]})
        columns = {column: table.find(header_key(column)) for column in COLUMNS[resource].split()}
        for row in table.rows:
            yield {column: _value(row[at[0]]) if at else "" for column, at in columns.items()}


def _value(cell: str) -> str:
    if cell in MISSING:
        return ""
    return cell[1:] if cell[0] == "'" and as_text(cell[1:]) == cell else cell
