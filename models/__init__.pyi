from .backbones.registry import register_backbone as register_backbone
from .dataset import Dataset as Dataset
from .provisions import Weights as Weights, weights as weights
from .qa.compare.comparison import compare as compare
from .qa.compare.results import Comparison as Comparison
from .qa.run import Run as Run, open_run as open_run
from .qa.run_files import run_info as run_info
from .qa.scoring.answers import Answer as Answer, answer as answer
from .qa.scoring.evaluation import Evaluation as Evaluation, evaluate as evaluate
from .qa.scoring.unanswered import predict as predict
from .qa.training.workbench import train as train
