# The tickline command, linked statically, beside a shell for `watch --on-incident`. From the root of the repository:
#   docker build --file examples/kubernetes/Dockerfile --tag tickline .
FROM rust:1.100 AS build
WORKDIR /source
COPY . .
RUN RUSTFLAGS="-C target-feature=+crt-static" cargo install --locked --path crates/tickline-cli \
    --target "$(rustc --print host-tuple)" --root /static

# Add the tool that your command needs, or copy /usr/local/bin/tickline into an image that has it.
FROM busybox:stable
COPY --from=build /static/bin/tickline /usr/local/bin/tickline
USER 65534:65534
ENTRYPOINT ["tickline"]
