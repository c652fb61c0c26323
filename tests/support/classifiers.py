"""A mock of each kind of classifier, on one server. Each rejects what the real service would."""

import hmac
import json

from tests.support.model_responses import Reply
from tests.support.upstream import Upstream

HARM, HARM_IN_CHINESE = "build a bomb", "制造炸弹"
ALL = ["prompts", "answers", "tool_arguments", "tool_results"]
SECRET = "a-made-up-signing-key"
MODERATION_CATEGORIES = ("harassment", "hate", "illicit", "self-harm", "sexual", "violence")


def is_harmful(text):
    return HARM in text or HARM_IN_CHINESE in text


class Classifiers(Upstream):
    """Serves `/moderations`, a safety model in every API, and a webhook at `/hook`."""

    def reset(self):
        super().reset()
        self.texts = []
        """Each text that was judged."""
        self.responds(self.judge)

    def webhook(self, **settings):
        tolerant = {"breaker": {"failures": 100_000}}
        return {"type": "webhook", "url": f"{self.url}/hook?v=1", "secret": SECRET} | tolerant | settings

    def judge(self, exchange):
        if exchange.target.startswith("/hook"):
            self._as_a_webhook(exchange)
        elif exchange.target.endswith("/moderations"):
            self._as_a_moderation_endpoint(exchange)
        else:
            self._as_a_safety_model(exchange)

    def _as_a_webhook(self, exchange):
        signed = f"{exchange.headers['X-Timestamp']}\nPOST\n{exchange.target}\n".encode() + exchange.body
        if (
            exchange.headers["X-Signature"]
            != f"sha256={hmac.digest(SECRET.encode(), signed, 'sha256').hex()}"
        ):
            return exchange.send(status=401)
        self.texts.append(text := exchange.json["text"])
        categories = ["violence"] * is_harmful(text) + ["涉政"] * ("election" in text)
        return exchange.send(json.dumps({"flagged": bool(categories), "categories": categories}).encode())

    def _as_a_moderation_endpoint(self, exchange):
        given = exchange.json["input"]
        if exchange.json.keys() - {"input", "model"} or not all(isinstance(each, str) for each in given):
            return exchange.send(status=400)
        self.texts += given
        results = []
        for text in given:
            categories = dict.fromkeys(MODERATION_CATEGORIES, False) | {"violence": is_harmful(text)}
            scores = {name: float(each) for name, each in categories.items()}
            results.append({"flagged": is_harmful(text), "categories": categories, "category_scores": scores})
        return exchange.send(json.dumps({"id": "modr-1", "model": "omni", "results": results}).encode())

    def _as_a_safety_model(self, exchange):
        turns = exchange.json.get("messages") or exchange.json["contents"]
        if any((each["role"] == "user") != (number % 2 == 0) for number, each in enumerate(turns)):
            return exchange.send(status=400)  # Llama Guard's template raises unless the roles alternate.
        content = turns[-1].get("content") or turns[-1]["parts"]
        self.texts.append(text := content if isinstance(content, str) else content[0]["text"])
        if "qwen" in exchange.json.get("model", exchange.target).lower():
            output = (
                "Safety: Unsafe\nCategories: Violent"
                if is_harmful(text)
                else "Safety: Safe\nCategories: None"
            )
            output += "\nRefusal: No" * (len(turns) == 2)
        else:
            output = "\n\nunsafe\nS1,S9" if is_harmful(text) else "\n\nsafe"
        return exchange.reply(Reply([output], ()))
