"""The Helm chart, rendered by the real helm."""

import json
import subprocess

import yaml

from tests.support.tools import ROOT, tool

CHART = ROOT / "helm" / "streamer"
REQUIRED = "--set=image.repository=example/streamer"
SASL = {
    "sasl": {"mechanism": "SCRAM-SHA-512", "existingSecret": "login"},
    "tls": {"enabled": True, "caSecret": "authority"},
}


def helm(*arguments, **values):
    """Run helm with these values laid over the two that are required."""
    values["kafka"] = {"brokers": "kafka:9092"} | values.get("kafka", {})
    command = [tool("helm"), *arguments, REQUIRED, "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(**values):
    """The release's objects, by kind and component, as in `Deployment/monitor`."""
    run = helm("template", "streamer", CHART, "--namespace=orders", **values)
    assert run.returncode == 0, run.stderr
    return {
        item["kind"] + item["metadata"]["name"].removeprefix("streamer").replace("-", "/"): item
        for item in filter(None, yaml.safe_load_all(run.stdout))
    }


def pod_template(objects, component="forecaster"):
    return objects[f"Deployment/{component}"]["spec"]["template"]


def container(objects, component="forecaster"):
    return pod_template(objects, component)["spec"]["containers"][0]
