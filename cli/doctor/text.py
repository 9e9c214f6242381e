"""The report, for a person."""

from shared.protocol.job import JsonObject


def render(report: JsonObject) -> str:
    build, host = report["build"], report["host"]
    rows = [
        ("Build", f"llama-cpp-python {build['llama_cpp_python']}, with {', '.join(build['backends'])}"),
        ("Host", f"{_size(host['free_bytes'])} of RAM free, {host['threads']} threads"),
        *((device["name"], _device(device)) for device in report["devices"]),
    ]
    if report["model"]:
        rows.append(("Model", _model(report["model"])))
    if report["format"]:
        traits = dict(report["format"])
        call = traits.pop("example_call")
        rows.append(("Format", ", ".join(f"{key}: {_plain(value)}" for key, value in traits.items())))
        rows.append(("Call", call.replace("\n", "\\n")))
    if plan := report["plan"]:
        pool = f", pool {plan['kv_tokens']:,}" if plan["kv_tokens"] else ""
        rows.append(("Plan", f"context {plan['context']:,}{pool}, {plan['slots']} slots"))
    parts = ["\n".join(f"{label:<8} {text}" for label, text in rows)]
    if plan:
        parts.append(_table(plan))
    parts += [f"Note: {note}" for note in report["notes"]] + [f"Error: {error}" for error in report["errors"]]
    return "\n\n".join(parts)


def _device(device: JsonObject) -> str:
    what = f"lent by {device['endpoint']}" if device["endpoint"] else device["description"]
    memory = f"{_size(device['free_bytes'])} of {_size(device['total_bytes'])} free"
    shared = ", shared with the host" if device["shares_host_memory"] else ""
    return f"{what}, {memory}{shared}{'' if device['used'] else ', not used'}"


def _model(model: JsonObject) -> str:
    traits = [model["architecture"], f"{model['layers']} layers", _size(model["weight_bytes"])]
    traits += ["experts"] * model["experts"] + ["a recurrent state"] * model["recurrent"]
    traits += ["a vision projector"] * model["sees"]
    if model["window"]:
        traits.append(f"a window of {model['window']:,}")
    if model["pooling"] == "rank":
        traits.append("a reranker")
    elif model["pooling"]:
        traits.append(f"embeddings by {model['pooling']} pooling")
    else:
        traits.append(f"{model['kv_bytes_per_token'] / 1000:.1f} kB a token in {model['kv_type']}")
    return f"{model['name']}: {', '.join(traits)}"


def _table(plan: JsonObject) -> str:
    lines = [f"{'':<8} {'Layers':>6} {'Weights':>9} {'KV':>9} {'Compute':>9} {'Total':>9}"]
    for place in [*plan["devices"], {"name": "CPU", **plan["host"]}]:
        sizes = [place["weight_bytes"], place["kv_bytes"], place["compute_bytes"]]
        cells = " ".join(f"{_size(size):>9}" for size in (*sizes, sum(sizes)))
        lines.append(f"{place['name']:<8} {place['layers']:>6} {cells}")
    if plan["devices"] and (count := plan["host"]["expert_layers"]):
        lines[-1] += f"  with the experts of {count} layers"
    return "\n".join(lines)


def _size(count: int) -> str:
    return f"{count / 10**9:.1f} GB" if count >= 10**9 else f"{count / 10**6:.0f} MB"


def _plain(value: object) -> object:
    return ("yes" if value else "no") if isinstance(value, bool) else value
