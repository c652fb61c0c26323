"""OpenAI's embeddings API over a sentence-transformers model."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModel, AutoTokenizer

port, name = int(sys.argv[1]), sys.argv[2]
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)


def embeddings(texts):
    """Embeds each text as the mean over its tokens, as the model's card says."""
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        states, mask = model(**batch).last_hidden_state, batch["attention_mask"].unsqueeze(-1)
    rows = ((states * mask).sum(1) / mask.sum(1)).tolist()
    data = [{"index": index, "embedding": row} for index, row in enumerate(rows)]
    return {"data": data, "usage": {"prompt_tokens": int(mask.sum())}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(embeddings(asked["input"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", port), Handler).serve_forever()
