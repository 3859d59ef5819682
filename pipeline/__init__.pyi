from .asking import ask as ask
from .exchange.exporting import export_features as export_features
from .exchange.importing import import_features as import_features
from .extracting import Progress as Progress, Report as Report, extract as extract
from .extractor import extract_video as extract_video
from .previewing import Sampling as Sampling, sample_video as sample_video
from .transforms import ExtractFeatures as ExtractFeatures, ExtractToStore as ExtractToStore
