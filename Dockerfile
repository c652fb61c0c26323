FROM openpolicyagent/opa:1.17.0-static AS opa

FROM python:3.11.14-slim-bookworm AS build
WORKDIR /src
COPY requirements requirements
RUN python -m venv /opt/sidegate && /opt/sidegate/bin/pip install --no-cache-dir pip==26.3.1
RUN /opt/sidegate/bin/pip install --no-cache-dir --no-deps --requirement requirements/image.txt
COPY pyproject.toml README.md LICENSE ./
COPY sidegate sidegate
COPY proxy proxy
COPY adapters adapters
COPY policies policies
# pip fetches hatchling into an environment of its own, to which an ordinary constraint does not apply.
RUN /opt/sidegate/bin/pip install --no-cache-dir --no-deps --build-constraint requirements/build.txt .
RUN /opt/sidegate/bin/pip check && /opt/sidegate/bin/pip uninstall --yes pip setuptools
RUN mkdir -p /var/lib/sidegate

FROM python:3.11.14-slim-bookworm
COPY --from=opa /opa /usr/local/bin/opa
COPY --from=build /opt/sidegate /opt/sidegate
COPY --from=build --chown=65532:65532 /var/lib/sidegate /var/lib/sidegate
# It writes only to /var/lib/sidegate and /tmp, so the rest can be read-only.
ENV PATH=/opt/sidegate/bin:/usr/local/bin:/usr/bin:/bin
ENV HOME=/tmp
ENV PYTHONUNBUFFERED=1
WORKDIR /var/lib/sidegate
USER 65532:65532
EXPOSE 7070 7071
ENTRYPOINT ["sidegate"]
CMD ["serve"]
