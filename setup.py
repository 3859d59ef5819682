from pathlib import Path

from setuptools import setup

# The source folders sit at the top level and install under one prefix,
# so that a user's own `models` package doesn't clash with ours.
FOLDERS = {f"framesift.{name}": name for name in ("schemas", "models", "pipeline", "cli")}
PACKAGES = [
    ".".join(("framesift", *marker.parent.parts))
    for folder in FOLDERS.values()
    for marker in Path(folder).rglob("__init__.py")
]

setup(
    name="framesift",
    version="0.3.0",
    description="Turn a video collection into a feature store, and train video question answering on it",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=PACKAGES,
    package_dir=FOLDERS,
    package_data={package: ["py.typed", "__init__.pyi"] for package in (*FOLDERS, "framesift.schemas.io")}
    | {"framesift.pipeline.report": ["templates/*"]},
    entry_points={"console_scripts": ["framesift = framesift.cli.main:main"]},
    install_requires=[
        "apache-beam>=2.79,<3",
        "av>=18.1,<19",
        "fsspec[http]>=2025.10",
        "huggingface-hub>=1.0",
        "jinja2>=3.1.6",
        "lazy-loader>=0.4",
        "matplotlib>=3.9",
        "msgspec[yaml]>=0.19",
        "numcodecs[google-crc32c]>=0.16.5",
        "numpy>=2.0",
        "openpyxl>=3.1",
        "pillow>=11",
        "pyarrow>=18",
        "rich>=13.9",
        "safetensors>=0.4.5",
        "tenacity>=9",
        "timm>=1.0.20,<2",
        "torch>=2.9,<2.15",
        "torchvision>=0.24,<0.30",
        "tqdm>=4.66",
        "typer>=0.20",
        "zarr>=3.1.3,<4",
    ],
    extras_require={
        "dask": ["dask[distributed]>=2025.1"],
        "gcp": ["apache-beam[gcp]", "gcsfs>=2025.10"],
        "hdf5": ["h5py>=3.11"],
        "hf": ["transformers>=5.17,<6"],
        "s3": ["s3fs>=2025.10"],
        "tensorboard": ["tensorboard>=2.18"],
        "dev": [
            "gcp-storage-emulator>=2026.7",
            "hypothesis>=6.100",
            "moto[server]>=5.1",
            "mypy>=1.13",
            "psutil>=6",
            "pytest>=8",
            "pytest-xdist>=3.8",
            "ruff>=0.8",
            "setuptools>=70",
            "tensorstore>=0.1.70",
            "xarray>=2025.9",
        ],
    },
)
