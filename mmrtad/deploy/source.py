"""A model file, ready to be run or exported."""

import logging
from copy import deepcopy
from pathlib import Path

from mmrtad.deploy.network import FoldedNetwork, PixelNetwork
from mmrtad.deploy.parity import networks_agree
from mmrtad.errors import InputError
from mmrtad.models.model_file import build_detector, load_detector
from mmrtad.structures.metadata import ModelMetadata

_log = logging.getLogger(__name__)


class SourceModel:
    """A model file's `trained` network and its `metadata`.

    Args:
        content: In place of the file's. It comes from the user's config, so any component goes.
    """

    def __init__(self, path: Path, content: dict | None = None) -> None:
        if content is None:
            self._detector, content = load_detector(path)
        else:
            self._detector = build_detector(content["architecture"], content["state_dict"])
        preprocessing = content["preprocessing"]
        self.metadata = ModelMetadata.from_model_file(content, path)
        try:
            self.trained = PixelNetwork(self._detector, preprocessing)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: its preprocessing is not whole.") from error
        self._path, self._preprocessing = path, preprocessing
        self._folds: bool | None = None  # until it has been checked

    def folded(self) -> PixelNetwork:
        """A new copy of the network: folded if that changes no result, else as it was trained."""
        if self._folds is not False:
            network = FoldedNetwork(self._detector, self._preprocessing)
            self._folds = self._folds or networks_agree(self.trained, network)
            if self._folds:
                return network
            _log.warning("Folding would change the results of %s, so it runs unfolded.", self._path)
        return deepcopy(self.trained)
