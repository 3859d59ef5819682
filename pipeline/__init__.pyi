from .asking import ask as ask
from .beam.transforms import ExtractFeatures as ExtractFeatures, ExtractToStore as ExtractToStore
from .exchange.exporter import export_features as export_features
from .exchange.importer import import_features as import_features
from .extraction import Progress as Progress, Report as Report, extract as extract
from .preview import Sampling as Sampling, sample_video as sample_video
from .report.page import write_report as write_report
from .searching import duplicates as duplicates, search as search
from .worker.extractor import extract_video as extract_video
from .worker.trial import Estimate as Estimate
