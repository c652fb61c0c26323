"""Presidio's `POST /analyze` around its real engine, since its own server is in no package.

Arguments: a port, then `language=folder` for each spaCy model.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.presidio_engine import offline_nlp  # Before Presidio itself.

# isort: split
from presidio_analyzer import AnalyzerEngine, AnalyzerRequest, BatchAnalyzerEngine

FIELDS = ("analysis_explanation", "end", "entity_type", "score", "start")


def analyze(engine, body):
    options = vars(AnalyzerRequest(body))
    for required in ("text", "language"):
        if not options[required]:
            raise ValueError(f"No {required} provided")
    engine.get_supported_entities(options["language"])  # Raises for a language that it has no model for.
    text = options.pop("text")
    many = isinstance(text, list)
    found = BatchAnalyzerEngine(engine).analyze_iterator(text if many else [text], batch_size=500, **options)
    entities = [[{name: getattr(each, name) for name in FIELDS} for each in results] for results in found]
    return entities if many else entities[0]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    one_at_a_time = threading.Lock()  # As with the real service's one worker.

    def do_GET(self):
        if self.path == "/health":
            self.send(200, "Presidio Analyzer service is up", "text/html; charset=utf-8")
        else:
            self.fail(*((405, "Method not allowed") if self.path == "/analyze" else (404, "Not found")))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/analyze":
            self.fail(404, "Not found")
            return
        try:
            if self.headers.get_content_type() != "application/json":
                raise ValueError("The Content-Type is not application/json")
            with self.one_at_a_time:
                response = analyze(self.server.engine, json.loads(body))
        except TypeError as error:
            self.fail(400, f"Failed to parse /analyze request for AnalyzerEngine.analyze(). {error}")
        except Exception as error:
            self.fail(500, str(error))  # The real one, too, says 500 for most of a caller's mistakes.
        else:
            self.send(200, json.dumps(response, default=vars))

    def fail(self, status, message):
        self.send(status, json.dumps({"error": message}))

    def send(self, status, text, content_type="application/json"):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main(port, *models):
    nlp = offline_nlp(models)
    engine = AnalyzerEngine(nlp_engine=nlp, supported_languages=nlp.get_supported_languages())
    # Listening means ready, so the models come first.
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        server.engine = engine
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
