"""Answers with reasons from a knowledge graph: train a walker on triples, and ask it (head, relation, ?)."""

from surefoot.algorithms.graphs.walker import Walker
from surefoot.maths.ranks import Ranks
from surefoot.runs.graphs.adaptation import Adaptation, adapt
from surefoot.runs.graphs.asking import Answer, Hop, ask
from surefoot.runs.graphs.evaluation import Rankings, evaluate
from surefoot.runs.graphs.training import train

__all__ = ["Adaptation", "Answer", "Hop", "Rankings", "Ranks", "Walker", "adapt", "ask", "evaluate", "train"]
