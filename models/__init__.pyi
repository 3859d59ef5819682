from .backbones.registry import register_backbone as register_backbone
from .dataset import Dataset as Dataset
from .qa.answering import Answer as Answer, answer as answer
from .qa.comparison import Comparison as Comparison, compare as compare
from .qa.evaluation import Report as Report, evaluate as evaluate
from .qa.run import Run as Run, open_run as open_run
from .qa.trainer import train as train
