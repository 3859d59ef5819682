# One image for Dataflow's workers, for launching jobs, and for a Flex Template. See docs/dataflow.md.
# Build it from the repository's root: docker build --platform linux/amd64 --file docker/Dockerfile .

# Every version is set here alone. Workers and launcher must agree on Python and Beam.
ARG PYTHON_VERSION=3.12
ARG BEAM_VERSION=2.79.0
# On PyPI this torch is a CUDA 12.8 build, which runs on driver 525 and later.
# From 2.11 on they are CUDA 13 builds, which need 580, and Dataflow may install an older driver.
ARG TORCH_VERSION=2.9.1
ARG TORCHVISION_VERSION=0.24.1
ARG TEMPLATE_LAUNCHER=gcr.io/dataflow-templates-base/python311-template-launcher-base:20230622_RC00

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam
FROM ${TEMPLATE_LAUNCHER} AS template-launcher

FROM python:${PYTHON_VERSION}-slim
ARG BEAM_VERSION
ARG TORCH_VERSION
ARG TORCHVISION_VERSION
# For an image without CUDA: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH_INDEX=""
# Recipes whose weights to bake in, such as "mstr quick". Workers then need no internet.
ARG RECIPES=""

# Dataflow mounts the driver at /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HF_HOME=/opt/framesift/cache/huggingface \
    TORCH_HOME=/opt/framesift/cache/torch \
    FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/framesift/launch.py

RUN PIP_INDEX_URL="${TORCH_INDEX}" pip install --no-cache-dir \
    "torch==${TORCH_VERSION}" "torchvision==${TORCHVISION_VERSION}"

COPY setup.py pyproject.toml README.md LICENSE /opt/framesift/source/
COPY schemas /opt/framesift/source/schemas
COPY models /opt/framesift/source/models
COPY pipeline /opt/framesift/source/pipeline
COPY cli /opt/framesift/source/cli
COPY docker/launch.py /opt/framesift/
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM_VERSION}" "/opt/framesift/source[gcp,hf,s3]" \
    && pip check \
    && for recipe in ${RECIPES}; do framesift weights --recipe "${recipe}" || exit 1; done

COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=template-launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
ENTRYPOINT ["/opt/apache/beam/boot"]
