# One image for the scheduler, the workers and the fit, so that their versions agree.
# Its context is the root of the clone.
FROM python:3.11-slim

ARG EXTRAS=hdf5,s3,tables,xarray
COPY pyproject.toml README.md /src/
COPY ridgedask /src/ridgedask
RUN pip install --no-cache-dir "/src[$EXTRAS]" "dask[diagnostics]" \
    && useradd --create-home --uid 1000 ridgedask \
    && install --directory --owner ridgedask /data

# By number, since Kubernetes cannot tell from a name that it is not root.
USER 1000:1000
WORKDIR /data
CMD ["ridgedask", "--help"]
