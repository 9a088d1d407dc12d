"""Multi-hop reasoning on a knowledge graph: train a walker on triples, and ask it (head, relation, ?)."""

from surefoot.graph.adaptation import Adaptation, adapt
from surefoot.graph.asking import Answer, Hop, ask
from surefoot.graph.evaluation import Rankings, evaluate
from surefoot.graph.learning.walker import Walker
from surefoot.graph.training import train
from surefoot.maths.ranks import Ranks

__all__ = ["Adaptation", "Answer", "Hop", "Rankings", "Ranks", "Walker", "adapt", "ask", "evaluate", "train"]
