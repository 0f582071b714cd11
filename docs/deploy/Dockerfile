# From the top of a clone: docker build -f docs/deploy/Dockerfile -t runnel .
FROM golang:1.26 AS build
WORKDIR /source
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && mkdir /empty

FROM scratch
COPY --from=build /source/bin/runnel /runnel
# The authorities are for --jwks-url, and for the commands.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty /var/lib/runnel
USER 65532:65532
ENV RUNNEL_DATA_DIR=/var/lib/runnel/data RUNNEL_HTTP_ADDR=:15672
VOLUME /var/lib/runnel
EXPOSE 5672 15672
HEALTHCHECK --interval=5s --start-period=1m CMD ["/runnel", "probe", "ready"]
ENTRYPOINT ["/runnel"]
CMD ["serve"]
