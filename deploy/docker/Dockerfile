# One image for the scheduler, the workers and the fit, so that their versions agree.
# Its context is the root of the clone.

# The full image has a C compiler, for the native products. Each container picks those that its processor can run.
FROM python:3.11 AS build
COPY pyproject.toml hatch_build.py README.md /src/
COPY ridgedask /src/ridgedask
RUN pip wheel --no-deps --wheel-dir /wheels /src

FROM python:3.11-slim
ARG EXTRAS=hdf5,s3,tables,xarray
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir "$(ls /wheels/*.whl)[$EXTRAS]" "dask[diagnostics]" \
    && useradd --create-home --uid 1000 ridgedask \
    && install --directory --owner ridgedask /data

# By number, since Kubernetes cannot tell from a name that it is not root.
USER 1000:1000
WORKDIR /data
CMD ["ridgedask", "--help"]
