"""Relational deep learning: graph neural networks over a database. torch is imported only once a model is needed."""

from relforge.ml.rdl.model import GraphModel, train
from relforge.ml.rdl.settings import GRAPH_MODELS, TABULAR_MODELS, GraphSettings, require_extra

__all__ = ["GRAPH_MODELS", "TABULAR_MODELS", "GraphModel", "GraphSettings", "require_extra", "train"]
