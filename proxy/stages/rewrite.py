"""Makes the changes that a model's request needs. Without any, the original bytes go out."""

from adapters import json_text
from proxy.call import Call


def rewrite(call: Call) -> None:
    model = call.model
    if model is None:
        return
    hidden = {name for name, judged in model.offers.items() if not judged.decision.allow}
    if hidden:
        model.format.hide_tools(model.body, hidden)
    wants_usage = model.request.stream and call.upstream.settings.stream_usage
    options = model.format.usage_options(model.body) if wants_usage else {}
    if not hidden and not options:
        return

    model.asked_for_usage = bool(options)
    call.body_changed = True
    if hidden or options.keys() & model.body.keys() or "Content-Encoding" in call.request.headers:
        call.body = json_text.dump(model.body | options)
    else:  # New members go in before the last brace, and every other byte stays.
        start, _, end = call.body.rpartition(b"}")
        call.body = b"%b,%b%b" % (start, json_text.dump(options)[1:], end)
