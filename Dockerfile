# Ingot for a host that is not Linux. The current folder is where models and results go:
#
#   docker build -t ingot .
#   docker run --rm -v "$PWD:/work" ingot compile model.pt2 -o out --target cortex-m4
FROM debian:12 AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv
COPY . /ingot
RUN /ingot/tools/wheel /wheels

FROM python:3.12-slim
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl
WORKDIR /work
ENTRYPOINT ["ingot"]
