# This file has not been built or run by the project's tests.
#   docker build -f deploy/Dockerfile -t whimbrel .
#   docker run -p 127.0.0.1:8000:8000 -p 127.0.0.1:8001:8001 -v "$PWD/models:/models:ro" whimbrel
FROM debian:12-slim AS build
COPY . /source
WORKDIR /source
RUN scripts/install-packages.sh build \
 && cmake -B /build -G Ninja \
 && cmake --build /build \
 && cmake --install /build --prefix /opt/whimbrel --strip

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends libfmt9 libgrpc++1.51 libprometheus-cpp-core1.0 libprotobuf32 libre2-9 \
      libpcre2-8-0 libsimdjson14 libssl3 libtomlplusplus3 libutf8proc2 libzip4 zlib1g \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/whimbrel /opt/whimbrel
USER 65532:65532
EXPOSE 8000 8001
ENTRYPOINT ["/opt/whimbrel/bin/whimbrel", "serve", "--host=0.0.0.0"]
CMD ["--model-repository=/models"]
